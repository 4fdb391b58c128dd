"""Random programs on ragged rows, each called with rows of many shapes."""

import random
import warnings

import numpy as np
import pytest

import sot

#: `R` stands for a ragged operand, `K` for one with an item for each row, and `F` for an array like the values.
RAGGED = (
    *("R + R", "R * K", "K - R", "np.tanh(R)", "np.exp(-abs(R))", "R / (K * K + 1)", "np.where(R > K, R, K)"),
    *("R * F", "R.with_values(F[::-1])", "R.with_values(np.cumsum(F, 0))", "R - R.values.sum()", "(R > K) * R"),
    *("R.with_values(F[np.arange(len(r.values)) // 2])", "R.astype(np.float32).astype(float)"),
)
ROWS = (
    *("R.sum(1, keepdims=True)", "np.tanh(R.max(1, keepdims=True))", "np.tanh(R.min(1, keepdims=True))"),
    *("K + K", "K[::-1]", "(R > 0).sum(1, keepdims=True) * 0.5", "K - K.sum()", "np.cos(K)"),
)
WRITES = ("R += K", "K *= 0.5", "R.values[1:] = F[:-1]", "r *= R", "K[:] = K[::-1]")


def program(seed):
    rng, names = random.Random(seed), {"R": ["r"], "K": ["k"]}

    def filled(text):
        text = text.replace("F", "R.values")
        return "".join(rng.choice(names[x][-3:]) if x in names else x for x in text)

    lines = []
    for number in range(rng.randint(3, 9)):
        kind = rng.choice("RRRRKKKW")
        if kind == "W":
            lines.append(filled(rng.choice(WRITES)))
        else:
            lines.append(f"v{number} = {filled(rng.choice(RAGGED if kind == 'R' else ROWS))}")
            names[kind].append(f"v{number}")
    source = "\n    ".join(
        ["def f(r, k):", *lines, f"return {filled('R.values, K')}, {names['R'][-1]}.values, r.values, k"]
    )
    exec(source, namespace := {"np": np})
    return source, namespace["f"]


def check(seed):
    source, function = program(seed)
    jitted, rest = sot.check_no_breakgraph(function), [(), (), (3,)][seed % 3]
    for rows, longest in random.Random(seed).sample([(1, 40), (2, 2), (5, 1), (3, 3), (90, 40), (6000, 9), (0, 1)], 3):
        results = []
        for each in (function, jitted):
            rng = np.random.default_rng(seed)
            lengths = rng.integers(0, longest + 1, rows)
            r = sot.Ragged.from_lengths(rng.normal(size=(lengths.sum(), *rest)), lengths)
            with warnings.catch_warnings(action="error" if seed % 5 == 0 else "default"):
                results.append(each(r, rng.normal(size=(rows, 1, *rest))))
        for want, got in zip(*results):
            np.testing.assert_allclose(got, want, 1e-6, 1e-6, err_msg=f"{rows} rows:\n{source}", strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_program(seed):
    check(seed)
