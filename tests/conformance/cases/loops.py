"""for and while loops over ranges, arrays and data."""

import numpy as np

from tests.conformance.observing import outcome_of


def case_zero_trips_leave_everything_untouched(jit):
    """With no iterations the input object itself comes back, in its own type."""

    def f(x, n):
        for _ in range(n):
            x = x * 0.5 + 1
        return x

    g = jit(f)
    x = np.arange(4)
    results = [g(x, n) for n in (3, 3, 2, 0, 1, -4, 40)]
    return results, [r is x for r in results]


def case_loop_variable_after_the_loop(jit):
    """The loop variable keeps its last value, and is unbound if the loop never ran."""

    def f(x):
        total = 0.0
        for i in range(len(x)):
            total += x[i]
        return total, i

    g = jit(f)
    return [outcome_of(g, np.arange(float(n))) for n in (4, 4, 1001, 0, 1)]


def case_accumulator_changes_type(jit):
    """An accumulator that starts as the int 0 takes the type of what is added to it."""

    def f(x):
        total = 0
        for v in x:
            total = total + v
        return total

    g = jit(f)
    inputs = (
        np.full(1001, 0.1, dtype=np.float32),
        np.full(5, 3, dtype=np.uint8),
        np.ones(3, dtype=bool),
        np.ones((3, 2)),
        np.zeros(0, dtype=np.float32),
    )
    return [g(x) for x in inputs + inputs]


def case_variable_changes_type_on_some_iterations(jit):
    """A value stays an exact integer unless the branch that makes it a float is taken."""

    def f(x):
        best, state = None, 2**53 + 1
        for v in x:
            if best is None or v > best:
                best = v
            state = state / 2 if v < 0 else state + 2
        return best, state

    g = jit(f)
    return [g(np.array(x, dtype=np.int32)) for x in ([1, 5, 2], [4, 3, 9], [1, -5, 2], [])]


def case_while_loop_runs_until_the_data_converge(jit):
    """The trip count of a while loop follows the data of each call."""

    def f(target):
        guess, rounds = np.ones_like(target), 0
        while np.abs(guess * guess - target).max() > 1e-6:
            guess = (guess + target / guess) / 2
            rounds += 1
        return guess, rounds

    g = jit(f)
    return [g(np.array([1.0, top])) for top in (2.0, 2.0, 1e6, 1.0, np.nan)]


def case_break_continue_and_else(jit):
    """break skips the else clause, and continue skips only the rest of the body."""

    def f(x, limit):
        total = 0
        for i, v in enumerate(x):
            if v < 0:
                continue
            total += v
            if total > limit:
                break
        else:
            i = "exhausted"
        return i, total

    g = jit(f)
    x = np.array([3, -9, 4, 5, -1, 6])
    return [g(x, limit) for limit in (6, 6, 100, 0, 17)]


def case_recurrence_reads_what_it_just_wrote(jit):
    """An element loop sees its own earlier stores, also when source and target overlap."""

    def f(dst, src):
        for i in range(2, len(dst)):
            dst[i] = (dst[i - 2] + src[i]) % 1000

    g = jit(f)
    seen = []
    for start in (1002, 1002, 0):
        base = np.arange(2003)
        g(base[1:1002], base[start : start + 1001])
        seen.append(base)
    return seen


def case_error_part_way_through_a_loop(jit):
    """Iterations before a bad index keep their effects, and later ones have none."""

    def f(counts, labels):
        for k in range(labels.size):
            counts[0] += 1
            counts[labels[k]] += 10

    g = jit(f)
    seen = []
    for bad in (1, -1, 4, 2):
        counts, labels = np.zeros(4, dtype=np.int64), np.arange(1001) % 3 + 1
        labels[613] = bad
        seen.append((outcome_of(g, counts, labels), counts))
    return seen


def case_python_int_outgrows_64_bits_in_a_loop(jit):
    """A Python int carried round a loop grows without bound."""

    def f(digits):
        value = 0
        for k in range(len(digits)):
            value = value * 10 + int(digits[k])
        return value

    g = jit(f)
    return [g(np.arange(n) * 7 % 9 + 1) for n in (5, 5, 18, 19, 20, 45)]


def case_range_forms_and_reassigned_counter(jit):
    """Ranges may run backwards, and assigning to the counter or the bound changes nothing."""

    def f(x, start, stop, step):
        out = np.zeros_like(x)
        for i in range(start, stop, step):
            out[i] += x[i - 1] + stop
            i += 2
            stop -= 1
        return out

    g = jit(f)
    x = np.arange(6) * 100
    ranges = ((0, 6, 1), (1, 6, 2), (5, -1, -1), (3, -4, -3), (4, 4, 1), (0, 6, 0))
    return [outcome_of(g, x, *r) for r in ranges]


def case_carried_value_starts_as_a_view_of_the_input(jit):
    """A loop-carried array is rebuilt each time round, and its history keeps every version."""

    def f(m, n):
        state, history = m[0], []
        for k in range(n):
            state = state[::-1] * 2 + m[k % len(m)]
            history.append(state)
        return state, history

    g = jit(f)
    m = np.arange(9).reshape(3, 3)
    return [g(m, n) for n in (2, 2, 5, 0)], m


def case_list_grows_while_it_is_iterated(jit):
    """A for loop visits the items appended to its list during the loop."""

    def f(x):
        queue, leaves = [x], []
        for piece in queue:
            if piece.size > 2:
                queue.append(piece[::2] + 1)
                queue.append(piece[1::2] * 2)
            else:
                leaves.append(piece.sum())
        return leaves, len(queue)

    g = jit(f)
    return g(np.arange(7)), g(np.arange(7) * 3), g(np.arange(2))
