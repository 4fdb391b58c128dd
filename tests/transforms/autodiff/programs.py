"""Functions to differentiate, each with its arguments."""

import math

import numpy as np

PROGRAMS = {}


def program(*arguments):
    """A tuple stands for a random array of that shape."""

    def register(function):
        rng = np.random.default_rng(len(function.__name__))
        PROGRAMS[function] = [rng.uniform(0.3, 1.2, x) if type(x) is tuple else x for x in arguments]
        return function

    return register


@program((12,))
def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2.0) ** 2.0 + (1 - x[:-1]) ** 2.0) / 100


@program((3, 4), (9, 3), (4,))
def dense_layer(w, x, b):
    z = np.maximum(x @ w + b - 2, 0)
    z = z - z.max(axis=1, keepdims=True)
    return -(z[np.arange(9), np.arange(9) % 4] - np.log(np.exp(z).sum(axis=1))).mean()


@program(0.7, 1.3)
def python_floats(a, b):
    return max(a, b) * math.sin(a) + a**b / math.hypot(a, b, 1) + abs(-a) % 0.5 + math.log(a, b + 1)


@program((10,), 0.2, 7)
def heat(u, rate, steps):
    for _ in range(steps):
        u[1:-1] += rate * (u[2:] - 2 * u[1:-1] + u[:-2]) * u[1:-1]
    return (u**2).sum()


@program((10,), 0.2, 7)
def double_buffer(u, rate, steps):
    front, back = u.copy(), np.zeros_like(u)
    for _ in range(steps):
        back[1:-1] = np.sin(front[2:]) * rate + np.sin(front[:-2] * back[1:-1]) + front[1:-1]
        front, back = back, front
    return (front * back).mean() / 1000 + (u * u).sum()


@program((10,), 0.2, 6)
def leapfrog(u, c, steps):
    before = u * u
    for _ in range(steps):
        after = u.copy()
        after[1:-1] = 2 * u[1:-1] - before[1:-1] + c * np.sin(u[2:] - u[:-2])
        before, u = u, after
    return (u**2).sum() / 10


@program((10,))
def recurrence(x):
    for i in range(1, len(x)):
        x[i] = np.sin(x[i - 1] * x[i]) + (x * x).mean()
    return x[-1]


@program((9, 9), (9,))
def substitution(a, b):
    x = np.zeros_like(b)
    for i in range(len(b)):
        total = b[i]
        for j in range(i):
            total -= a[i, j] * x[j]
        x[i] = total / (a[i, i] + 1)
    return x @ x


@program((5, 5))
def cholesky_by_rows(m):
    a = m @ m.T + np.eye(5)
    low = np.zeros_like(a)
    for j in range(5):
        low[j, j] = np.sqrt(a[j, j] - low[j, :j] @ low[j, :j])
        low[j + 1 :, j] = (a[j + 1 :, j] - low[j + 1 :, :j] @ low[j, :j]) / low[j, j]
    return (low**3).sum() / 10


@program(2.5)
def newton(a):
    x = a
    while abs(x * x - a) > 1e-13:
        x = (x + a / x) / 2
    return x


@program((4,), 50)
def early_stop(x, most):
    for k in range(most):
        y = np.cos(x) * 0.5
        if np.abs(y - x).max() < 0.01:
            break
        if k % 2:
            x = y
            continue
        x = (x + y) / 2
    return x.sum()


@program((10,))
def early_return(x):
    total = 0.0
    for value in x:
        total += value * value
        if total > 2:
            return total * value
    return 0.0


@program((10,))
def branches(x):
    total = 0.0
    for i in range(len(x)):
        if x[i] > 0.8:
            x[i] *= x[i - 1]
        elif x[i] > 0.5:
            total = total * x[i] + max(0.6, x[i])
        else:
            total -= math.exp(x[i])
    y = np.exp(x) if total > 0 else x * x
    return total * y.sum()


@program((2,), (4,), 8)
def predator_and_prey(y, p, steps):
    def slope(y):
        return np.array([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

    path = np.empty((steps, 2))
    for t in range(steps):
        y = y + 0.1 * slope(y + 0.05 * slope(y))
        path[t] = y
    return (path**2).mean()


@program((3, 3), (9, 3))
def recurrent(w, xs):
    h = np.zeros(3)
    for x in xs:
        h = np.tanh(w @ h + x - 1)
    return h.sum()


@program((2,), 6)
def growing(x, steps):
    for _ in range(steps):
        x = np.concatenate([x, np.sin(x[-2:] * x[0])])
    return (x * x).sum()


@program((3, 4))
def aliased_views(x):
    y = np.exp(x)
    flat, column = y.reshape(-1), y.T[1]
    first = (flat * flat).sum()
    column *= y[:, 2]
    flat[::-1][:5] = flat[:5] ** 2
    y /= y.sum()
    return first * (y * x).sum() / 100 + (x.T.reshape(-1) * flat).sum()


@program((3, 4), (4,))
def masks(x, v):
    y = x * x
    y[x > 0.9] = v[0]
    y[x < 0.6] *= x[x < 0.6]
    y[x[:, 0] > 0.5] += v
    return (y[y > 0.3] ** 2).sum()


@program((5, 2), (4, 2))
def scatters(x, v):
    index = np.array([3, 0, 3, -1])
    y = x * x
    y[index] = v * y[index[::-1]]
    np.add.at(y, index, v * v)
    np.maximum.at(y, index, v * 2)
    return (y * y).sum() / 5


@program((4,), 6)
def broadcast_reads(x, steps):
    wide = np.broadcast_to(x, (steps, 4))
    for i in range(steps):
        x[i % 4] += wide[i, 1] * wide[1:].mean() / 5
    return (wide[::2] ** 2).sum()


@program((4, 4), 3)
def sweeps(u, steps):
    change = 1.0
    while steps > 0 and change > 0:
        old = u.copy()
        for i in range(1, len(u) - 1):
            for j in range(1, len(u) - 1):
                u[i, j] = (u[i - 1, j] * u[i, j - 1] + u[i + 1, j] + u[i, j + 1]) / 3
        change = np.sqrt(((u - old) ** 2).sum())
        steps -= 1
    return u.sum()


@program((3,), 6)
def maybe_none(x, steps):
    best = None
    for i in range(steps):
        if x[i % 3] * i > 1:
            best = x * i if best is None else np.sin(best * x)
    return 0.0 if best is None else best.sum()


@program((3, 4))
def products(x):
    y = x - x[0, 1]
    running = np.maximum.accumulate(x, axis=1) * np.cumsum(x, axis=0)
    return y.prod(axis=1).sum() + np.cumprod(y, axis=1).sum() + x.prod() + running.mean() + x.std()


@program((4,), (4,))
def complex_steps(a, b):
    z = np.exp(1j * a) * b
    z[1:] *= np.conj(z[:-1]) + 1
    return np.abs(z @ z) + z.imag.sum() + (z[0] / z[1]).real


@program((3,), 0.1, 7)
def collected_arrays(x, dt, steps):
    path = [x]
    for _ in range(steps):
        x = x + dt * np.sin(x * path[-1][::-1])
        path.append(x)
    return (np.array(path) ** 2).mean() + np.stack(path, axis=1)[1].sum() + path[2][0]


@program(0.4, 0.9, 7)
def collected_numbers(a, b, steps):
    pairs, squares = [], []
    for _ in range(steps):
        a, b = b * math.sin(a), a + b / 2
        pairs.append((a, b))
        squares.append(a * a)
    squares[0] = squares[-1] * squares[0]
    return (np.array(pairs) ** 2).mean() + sum(squares) + pairs[3][1] * squares.pop()


@program((3,), (3,))
def either_array(x, v):
    a, b = x * 2, np.sin(x)
    chosen = a if v[0] > 0.5 else b
    chosen *= v * a[::-1]
    return (a * b).sum()


@program((9, 2), (2,))
def previous_row(rows, v):
    previous, total = rows[0], 0.0
    for t in range(1, len(rows)):
        rows[t] = np.sin(previous * v + rows[t])
        total += (previous * rows[t]).sum()
        previous = rows[t]
    return total


@program((9,))
def shrinking_view(x):
    rest = x
    while len(rest) > 1:
        rest = rest[1:]
        rest *= np.cos(rest[0] / 2)
    return x.sum()


@program((4, 4), (4,))
def writes_by_numpy(a, v):
    np.fill_diagonal(a, v)
    np.put(a, [1, 2], v[:2] ** 2)
    np.subtract.at(a, [0, 2, 0], v * v)
    np.divide(a, v, out=a, where=v > 0.7)
    a.sort()
    a @= a / 3
    np.putmask(v, v > 0.7, a[0])
    return (a * a).mean() + (v * v).sum()


@program((2,), 300)
def long_while(x, steps):
    """Both loops fill several pages of their tapes."""
    total = 0.0
    while steps:
        steps -= 1
        x = x + np.sin(x[::-1]) / 300
        terms, y = 37 if steps % 100 == 0 else 0, x[0]
        while terms:
            terms -= 1
            y += np.cos(y) / 30
        total += y / 300
    return total


@program((9, 9), (9,))
def changing_sizes(a, v):
    total = 0.0
    for i in range(1, len(v)):
        total += np.linalg.solve(a[:i, :i] + 5 * np.eye(i), v[:i]).sum() + np.sort(v[i:])[0] * np.prod(v[:i])
        total += np.sin(a[:i].T.reshape(-1)).mean()
    return total


@program((9, 2), (9,))
def fit_to_a_listed_path(measured, v):
    path = []
    for i in range(len(v)):
        path.append(np.sin(measured[i] * v[i]))
    return ((np.array(path) - measured) ** 2).sum()
