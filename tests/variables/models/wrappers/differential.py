"""Random operands for a table of programs, with each library as the oracle.

`python -m tests.variables.models.wrappers.differential pandas 2000` runs more seeds than the tests do.
"""

import collections
import sys
import textwrap
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import sot

DTYPES = ["f8", "f8", "f8", "f8", "f4", "i8", "i4", "u1", "?"]
ATTRS = [{}, {}, {"units": "K"}, {"units": "m", "range": [0, 1]}, {"units": "K", "scale": np.float32(2)}]


def pick(rng, options):
    return options[rng.integers(len(options))]


def values(rng, shape, dtype=None, *, special=True):
    dtype = np.dtype(dtype or pick(rng, DTYPES))
    if dtype.kind != "f":
        return rng.integers(-3 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 6, shape).astype(dtype)
    x = (rng.integers(-12, 24, shape) / 4).astype(dtype)
    for odd, share in ((np.nan, pick(rng, [0, 0.2, 0.2, 0.9, 1])), (np.inf, pick(rng, [0, 0, 0, 0.1]))) * special:
        x[rng.random(shape) < share] = odd
    return np.asfortranarray(x) if special and rng.random() < 0.15 else x


def scalar(rng):
    return pick(rng, [2, 0, -1, 1.5, 0.1, 0.0, np.nan, True, np.float64(0.1), np.float32(2), np.int64(3), 300])


def pandas_operands(rng, tame):
    import pandas as pd

    n = 12 if tame else pick(rng, [12, 12, 12, 5, 1, 0])
    indexes = [
        lambda: pd.RangeIndex(n),
        lambda: pd.Index(np.arange(n)[::-1], name="k"),
        lambda: pd.date_range("2020", periods=n),
        lambda: pd.Index([f"r{k // 2}" for k in range(n)]),
        lambda: pd.MultiIndex.from_arrays([np.arange(n) // 3, np.arange(n) % 3]),
        lambda: pd.Index(np.arange(n) / 2),
    ]
    make = indexes[0] if tame else pick(rng, indexes)
    index = make()

    def series():
        own = make() if tame else pick(rng, [index, index, index.view(), make(), make(), make(), pick(rng, indexes)()])
        made = pd.Series(
            values(rng, n, tame and "f8", special=not tame), own, name=pick(rng, [None, "a", "b", 1, ("a", 1)])
        )
        made.attrs = pick(rng, ATTRS)
        if not tame and rng.random() < 0.04:
            return pick(
                rng,
                [
                    made.convert_dtypes,
                    lambda: made.astype(object),
                    lambda: made.set_flags(allows_duplicate_labels=not own.is_unique),
                ],
            )()
        return made

    df = pd.DataFrame({name: values(rng, n, tame and "f8", special=not tame) for name in "pq"} | {"text": "x"}, index)
    df.attrs = pick(rng, ATTRS)
    return {"a": series(), "b": series(), "x": values(rng, n, tame and "f8", special=not tame), "df": df}


def xarray_operands(rng, tame):
    import xarray as xr

    sizes = {"t": 4, "y": 3, "x": 5}

    # In xarray 2024, `where` erases the attributes of its operands' coordinates, and so is left to xarray.
    notes = [{}] if tame else ATTRS

    def array(dims):
        coords = {}
        for dim in dims:
            if tame or rng.random() < 0.8:
                shift = not tame and rng.random() < 0.05
                coords[dim] = dim, np.arange(sizes[dim]) * 2.0 + shift, pick(rng, notes)
        if rng.random() < 0.3:
            coords["height"] = (), pick(rng, [2.0, 10.0]), pick(rng, notes)
        if "y" in dims and rng.random() < 0.3:
            coords["area"] = "y", np.arange(3.0) + rng.integers(2)
        data = values(rng, [sizes[dim] for dim in dims], tame and "f8", special=not tame) if dims else np.array(2.5)
        made = xr.DataArray(data, coords, dims, pick(rng, [None, "a", "b"]), pick(rng, ATTRS))
        for each in (made, *made.coords.values()):
            each.encoding.update(pick(rng, [{}, {"dtype": "int16"}]))
        return made

    a, b = array(("t", "y", "x")), array(("x", "y") if tame else pick(rng, [("t", "y", "x"), ("x", "y"), ("y",), ()]))
    ds = xr.Dataset({"p": a, "q": (("x", "t"), values(rng, (5, 4), "f8", special=not tame), pick(rng, ATTRS))})
    return {"a": a.copy(), "b": b, "x": values(rng, 5, tame and "f8", special=not tame), "ds": ds}


def masked_operands(rng, tame):
    def array(shape):
        data = values(rng, shape, tame and "f8", special=not tame)
        mask = np.less(rng.random(shape), 0.2 if tame else pick(rng, [0, 0.3, 0.3, 0.8, 1]), np.empty_like(data, bool))
        return np.ma.array(
            data,
            mask=mask if tame or rng.random() < 0.75 else np.ma.nomask,
            fill_value=pick(rng, [None, None, 1, 7]),
            hard_mask=not tame and rng.random() < 0.1,
        )

    shape = (4, 9) if tame else pick(rng, [(4, 9), (4, 9), (9,)])
    x = values(rng, shape, tame and "f8", special=not tame)
    return {"a": array(shape), "b": array(shape if tame else pick(rng, [shape, shape, (9,)])), "x": x}


OPERANDS = {"pandas": pandas_operands, "xarray": xarray_operands, "masked": masked_operands}


def programs(library):
    """A line is an expression, or statements and an expression with `; ` between them and `\\n` for a new line."""
    lines = Path(__file__).with_name(f"{library}.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def function_of(line, names):
    *statements, result = line.removeprefix("opaque: ").removeprefix("copy-on-write: ").split("; ")
    body = "\n".join([*statements, f"return {result}"]).replace("\\n", "\n")
    namespace = {"np": np, "ma": np.ma, "pd": sys.modules.get("pandas"), "xr": sys.modules.get("xarray")}
    exec(f"def program({', '.join(names)}):\n{textwrap.indent(body, '    ')}", namespace)
    return namespace["program"]


class Numbers:
    def __init__(self, array):
        self.array = np.array(array)

    def __eq__(self, other):
        a, b = self.array, other.array
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return False
        if a.dtype.kind != "f":
            return repr(a.tolist()) == repr(b.tolist())
        tolerance = 1e-5 if np.all((a.astype("f4") == a) | np.isnan(a)) else 1e-7
        return np.allclose(a, b, rtol=tolerance, atol=tolerance, equal_nan=True)

    def __repr__(self):
        return repr(self.array)


def arrays_of(x):
    if isinstance(x, np.ndarray):
        return [np.asarray(x), *([x._mask] if np.ma.getmask(x) is not np.ma.nomask else [])]
    if hasattr(x, "_mgr"):
        return [block.values for block in x._mgr.blocks if isinstance(block.values, np.ndarray)]
    if hasattr(x, "data_vars"):
        return [each.values for each in x.data_vars.values()]
    return [x.values] if hasattr(x, "dims") else []


def described(x, given):
    """All that a program could find out about it. `given` are the arguments, with which it may share things."""
    cls = type(x).__name__
    if isinstance(x, tuple | list):
        return cls, [described(each, given) for each in x]
    found = {"class": cls, "is": [x is each for each in given if hasattr(each, "dtype") and np.ndim(each)]}
    if x is np.ma.masked:
        return cls
    if isinstance(x, np.ndarray) or cls == "DataArray":
        found["shares"] = [
            np.shares_memory(own, other) for own in arrays_of(x)[:1] for each in given for other in arrays_of(each)
        ]
        found["flags"] = [(each.flags.writeable, each.flags.c_contiguous) for each in arrays_of(x)[:1]]
    if cls in ("DataFrame", "Dataset"):
        return found, repr(x.attrs), [(name, described(x[name], ())) for name in x]
    if cls == "Series":
        found["index"] = (
            repr(x.index),
            [x.index is getattr(each, "index", None) for each in given if hasattr(each, "iloc")],
        )
        return found, str(x.dtype), Numbers(x), repr(x.name), repr(x.attrs), x.flags.allows_duplicate_labels
    if cls == "DataArray":
        coords = [
            (k, type(v), v.dims, Numbers(v.values), repr(v.attrs), v.encoding) for k, v in x.coords.variables.items()
        ]
        return found, Numbers(x), x.dims, x.name, repr(x.attrs), x.encoding, coords, list(x.xindexes)
    if cls == "MaskedArray":
        return (
            found,
            Numbers(x.data),
            Numbers(x.mask),
            Numbers(np.ma.default_fill_value(x) if x._fill_value is None else x._fill_value),
            x.hardmask,
        )
    return found, Numbers(x)


def outcome(function, library, seed, tame):
    rng = np.random.default_rng(seed)
    with warnings.catch_warnings(action="ignore"):
        given = [*OPERANDS[library](rng, tame).values(), 2.0 if tame else scalar(rng)]
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.filterwarnings("ignore", "__array__ implementation")  # NumPy's complaint of old versions.
        try:
            result = function(*given)
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
    with warnings.catch_warnings(action="ignore"):
        return described(result, given), described(given, ()), {f"{x.category.__name__}: {x.message}" for x in caught}


def differences(a, b, path=""):
    if type(a) is type(b) and type(a) in (tuple, list, dict) and len(a) == len(b):
        keys = a if type(a) is dict else range(len(a))
        return [each for key in keys for each in differences(a[key], b[key], f"{path}[{key!r}]")]
    return [] if type(a) is type(b) and a == b else [f"{path} is {a!r}, not {b!r}"]


def explained(function, *args):
    return str([each.reason for each in sot.explain(function, *args).breaks])


def check(library, line, seed, *, tame=False, backend="numpy"):
    """With `tame` operands, which agree in their labels and have nothing odd, the program must be captured whole."""
    plain = function_of(line, [*OPERANDS[library](np.random.default_rng(0), True), "c"])
    jitted = sot.jit(plain, backend=backend)
    expected, found = (outcome(each, library, seed, tame) for each in (plain, jitted))
    with warnings.catch_warnings(action="ignore"):
        assert not (wrong := differences(found[:2], expected[:2])), f"seed {seed}: {wrong}"
    # Elements that nothing uses need not warn, and the name of the ufunc may differ inside a library.
    kinds = [{message.partition(" encountered")[0] for message in each[2]} for each in (found, expected)]
    assert kinds[0] <= kinds[1] and all("RuntimeWarning" in x for x in kinds[1] - kinds[0]), (
        f"seed {seed}: {line} {kinds}"
    )
    info = jitted.cache_info()
    is_whole = not (info.breaks or info.fallbacks or info.exits)
    is_eager = line.startswith("copy-on-write: ") and sys.modules["pandas"].__version__ < "3"
    is_opaque = is_eager or line.startswith("opaque: ")
    # In a loop, an opaque call need not be a break.
    assert not tame or (is_opaque and "for " in line) or is_whole != is_opaque, (
        info,
        outcome(partial(explained, plain), library, seed, tame)[0],
    )
    return is_whole


if __name__ == "__main__":
    from sot.runtime import settings

    settings.raise_faults, (library, count, *backend) = True, sys.argv[1:]
    lines, tally = programs(library), collections.Counter()
    for seed in range(int(count)):
        line = lines[seed % len(lines)]
        try:
            tally[check(library, line, seed, tame=seed < len(lines), backend=(*backend, "numpy")[0])] += 1
        except Exception as error:
            tally["failed"] += 1
            print(f"{line} [{seed}] {type(error).__name__}: {error}"[:900])
    print(tally)
