"""Writes random chains of the NumPy calls of `tests/ops/programs.txt`, on every dtype and layout.

NumPy runs each call as it is chosen. A result that fits one of the arguments' roles takes that role for the calls
after it, provided that it is exact: a rounding that may differ must not steer a later call.
"""

import ast
import contextlib
import io
import warnings

import numpy as np

from sot.testing.same import copied
from tests.ops.test_against_numpy import LINES, Arguments, programs_of

ROLES = [*"abcomxvwuiMNTSstkn", "rng"]
OPERANDS = "abcovwuMNT"
#: NumPy computes with these itself, in calls or, for objects, at breaks.
RARE_DTYPES = ["g", "G", ">f8", ">i4", "m8[s]", "M8[D]", "U3", "S3", "O"]
#: Calls that only join others, so that there is something to fuse with.
GLUE = ["a + c", "a * b", "a * s", "np.where(m, a, b)", "a[..., ::-1]", "v * w", "v[::-1]", "M + u", "N * 2", "T + N"]


class Call:
    def __init__(self, statements):
        *setup, last = statements
        if isinstance(last, ast.Expr):
            last = ast.parse(f"result = {ast.unparse(last)}")
        else:
            setup.append(last)
            last = ast.parse("result = None")
        self.source = "\n".join(map(ast.unparse, [*setup, last]))
        names = {node.id for node in ast.walk(ast.parse(self.source)) if isinstance(node, ast.Name)}
        self.roles = names.intersection(ROLES)


CALLS = [Call(statements) for line in LINES for statements in programs_of(line)]
JOINTS = [Call(ast.parse(line).body) for line in GLUE]


def is_exact(value):
    """Whether it holds so few bits that sums of products of such numbers round in no order."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
        return True
    parts = np.concatenate([value.real.ravel(), value.imag.ravel()]).astype(float)
    parts = parts[np.isfinite(parts)]
    return bool(((parts * 16 % 1 == 0) & (abs(parts) <= 8)).all())


def roles_for(result, values):
    if type(result) is not np.ndarray or not is_exact(result):
        return []
    names = "m" if result.dtype == bool else OPERANDS.replace("o", "")
    return [name for name in names if np.shape(values[name]) == result.shape]


def has_no_answer(call, values):
    """NumPy 2.4 crashes in `any` with an `out` of objects, and leaves the padding of a long double undefined."""
    if "np.any(M, 1, w)" in call.source:
        return values["w"].dtype == object
    shows_bytes = any(word in call.source for word in ("tobytes", ".view(", "frombuffer"))
    return shows_bytes and any(values[name].dtype.char in "gG" for name in call.roles.intersection(OPERANDS))


def draw_arguments(random):
    arguments = Arguments(random.getrandbits(32))
    if random.random() < 0.1:
        arguments.dtypes |= dict.fromkeys(random.sample(OPERANDS, 5), random.choice(RARE_DTYPES))
    values = dict(zip(ROLES, arguments.draw(ROLES)))
    if random.random() < 0.2:
        first, second = random.choice(["ab", "ao", "vw"])
        values[second] = np.flip(values[first]) if values[first].ndim and random.random() < 0.5 else values[first]
    return values


@contextlib.contextmanager
def dry_run():
    state = np.random.get_state()
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        yield
    np.random.set_state(state)


def write_program(random, length):
    """The source of a module with a function `program`, and its arguments."""
    given = draw_arguments(random)
    values, lines, used, results, latest = copied(given) | {"np": np}, [], set(), [], None
    with dry_run():
        for step in range(length):
            pool = JOINTS if step < length - 1 and random.random() < 0.3 else CALLS
            call = next((call for call in random.choices(pool, k=20) if latest in call.roles), random.choice(pool))
            if has_no_answer(call, values):
                continue
            used |= call.roles
            try:
                exec(call.source, values)
            except Exception:  # It is part of the program all the same, since it may have written.
                handler = f"except Exception as error:\n    result{step} = type(error)"
                body = "\n".join("    " + line for line in f"{call.source}\nresult{step} = result".splitlines())
                lines.append(f"try:\n{body}\n{handler}")
                results.append(f"result{step}")
            else:
                latest = random.choice(roles_for(values["result"], values) or [None])
                lines += [call.source, f"{latest or f'result{step}'} = result"]
                results.append(latest or f"result{step}")
                if latest:
                    values[latest] = values["result"]
            if not all(is_exact(values[name]) for name in OPERANDS):
                break
    names = [name for name in ROLES if name in used]
    returned = [name for name in results[:-1] if name not in ROLES or random.random() < 0.3] + results[-1:]
    body = "\n".join([*lines, f"return [{', '.join(returned)}]"]).replace("\n", "\n    ")
    return f"def program({', '.join(names)}):\n    {body}\n", tuple(given[name] for name in names)
