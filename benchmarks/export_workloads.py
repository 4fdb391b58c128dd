"""Exports each library workload to ONNX, and compares onnxruntime with NumPy on the example and on fresh inputs.

python -m benchmarks.export_workloads [-k WORD] [--need COUNT]
"""

import argparse
import copy
import inspect
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import onnxruntime

import sot
from benchmarks.case import agree
from benchmarks.workloads import WORKLOADS


def flattened(tree, name=""):
    """The arrays and numbers in a result or among arguments, by the dotted names that inputs have."""
    if isinstance(tree, dict | tuple | list):
        items = tree.items() if isinstance(tree, dict) else enumerate(tree)
        return {k: x for key, item in items for k, x in flattened(item, f"{name}.{key}" if name else key).items()}
    return {} if tree is None else {name: np.asarray(tree)}


def compare(session, function, args):
    """The names of the outputs that differ from NumPy's."""
    feed = flattened(dict(zip(inspect.signature(function).parameters, args)))
    outputs = session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})
    names = [each.name for each in session.get_outputs()]
    changed = copy.deepcopy(args)
    result = function(*changed)
    after = flattened(dict(zip(inspect.signature(function).parameters, changed)))
    wanted = list(
        flattened(np.array(result) if isinstance(result, list) and np.isscalar(result[0]) else result).values()
    )
    wanted += [after[name.removesuffix("_out")] for name in names[len(wanted) :]]
    missing = [
        name for name in feed if f"{name}_out" not in names and not np.array_equal(feed[name], after[name], True)
    ]
    return missing + [name for name, want, got in zip(names, wanted, outputs, strict=True) if not agree(want, got)]


def measure(load, path):
    function, args = load(np.random.default_rng(0), 1)
    start = time.perf_counter()
    try:
        sot.export_onnx(function, args, path)
    except sot.ExportError as error:
        return False, f"refused: {error.reason} ({Path(error.filename or '').name}:{error.lineno})"
    seconds = time.perf_counter() - start
    session = onnxruntime.InferenceSession(path)
    for seed in (0, 1):
        if differing := compare(session, *load(np.random.default_rng(seed), 1)):
            return False, f"DIFFERS in {', '.join(differing)} for seed {seed}"
    return True, f"matches; exported in {seconds:.2f} s, {path.stat().st_size / 1000:.0f} kB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the workloads whose names have this word")
    parser.add_argument("--need", type=int, default=0, help="fail unless this many match")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(3)
    loads = {name: case.load for name, case in WORKLOADS.items() if options.k in name}
    matched, wrong = 0, False
    with tempfile.TemporaryDirectory() as folder:
        for name, load in loads.items():
            matches, note = measure(load, Path(folder, "model.onnx"))
            matched, wrong = matched + matches, wrong or note.startswith("DIFFERS")
            print(f"{name:22}{note}", flush=True)
    print(f"{matched} of {len(loads)} export and match")
    raise SystemExit(wrong or matched < options.need)


if __name__ == "__main__":
    main()
