"""No modules import each other in a circle, and a function imports only what start-up should not wait for.

`lint-imports` holds the order of the rooms, and of the layers in each.
"""

import ast
import graphlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "sot").rglob("*.py")
}
OPTIONAL = ("onnx", "onnxruntime", "safetensors", "ml_dtypes", "threadpoolctl", "dask", "pyarrow")
#: What most programs never need, or only need once the disk has no code for them.
HEAVY = (
    *(
        "sot.transforms",
        "sot.variables.models.batching",
        "sot.variables.models.derivatives",
        "sot.variables.models.progress",
        "sot.ops.routines",
        "sot.ops.eigenvalues",
        "sot.variables.values.surrogates",
        "sot.onnx",
        "sot.report",
    ),
    *("sot.loops", "sot.backends.native", "sot.backends.cuda", "sot.runtime.guard_table", "platformdirs"),
    *("sot.methods", "sot.runtime.method_calls"),
    *("sot.opcodes.frames", "sot.graph.aliasing", "llvmlite", "tempfile", "importlib.resources"),
)


def imports_in(node, indented=False):
    """Each module that running the code may import, and whether a function does so."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import):
            yield from ((alias.name, indented) for alias in child.names)
        elif isinstance(child, ast.ImportFrom):
            assert not child.level, "imports are absolute"
            names = (f"{child.module}.{alias.name}" for alias in child.names)
            yield from ((name if name in PATHS else child.module, indented) for name in names)
        elif not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield from imports_in(child, indented or isinstance(child, ast.FunctionDef))


@pytest.fixture(scope="module")
def imports():
    return {name: set(imports_in(ast.parse(path.read_bytes()))) for name, path in PATHS.items()}


def loaded_with(module, imports):
    found, pending = set(), [module]
    for name in pending:
        if name and name not in found:
            found.add(name)
            pending += [name.rpartition(".")[0], *(x for x, indented in imports.get(name, ()) if not indented)]
    return found


def circle_in(imports):
    needs = {name: {x for x, _ in found if x != name} for name, found in imports.items()}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def needless_in(imports):
    """What `import sot` loads, and the command, may put off anything."""
    light = loaded_with("sot.__main__", imports)
    return sorted(
        (name, x)
        for name, found in imports.items()
        for x, indented in found
        if indented and (x in loaded_with(name, imports) or not (name in light or x.startswith((*OPTIONAL, *HEAVY))))
    )


def test_no_modules_import_each_other_in_a_circle(imports):
    assert circle_in(imports) is None


def test_no_function_imports_without_need(imports):
    assert needless_in(imports) == []


def test_only_a_device_imports_the_cuda_backend(imports):
    for module in ("sot.runtime.machinery", "sot.backends.native.compiler", "sot.report.folder"):
        assert "sot.backends.cuda" not in loaded_with(module, imports)


def test_to_run_a_stored_trace_needs_neither_the_tracer_nor_the_compiler(imports):
    modules = ("sot.runtime.machinery", "sot.backends.native.programs", "sot.backends.native.host.runtime")
    loaded = set().union(*(loaded_with(module, imports) for module in modules))
    assert loaded.isdisjoint({"sot.ops", "sot.variables.state.base", "sot.loops", "llvmlite.binding"})


def test_both_checks_see_an_import_inside_a_function(imports):
    added = set(imports_in(ast.parse("def late():\n    from sot.graph import printer")))
    changed = {**imports, "sot.graph.trees": imports["sot.graph.trees"] | added}
    assert "sot.graph.trees" in circle_in(changed)
    assert needless_in(changed) == [("sot.graph.trees", "sot.graph.printer")]
