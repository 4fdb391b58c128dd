"""What to tell those who give `jit` an option of Numba's or JAX's."""

from typing import Any

_THREADS = "independent loops and array work run on threads by themselves, and SOT_NUM_THREADS limits those"
_CACHE = "native code is always cached on disk, and SOT_CACHE_DIR says where"
_TYPES = "types come from the arguments of each call"
_STATIC = "any argument may be a Python object, and a value that the trace depends on is guarded"
_DONATE = "arrays are NumPy's, so update them in place"
_PLACE = 'arrays are not sharded, and device="cuda" chooses a GPU'

#: For each option, whose it is, and why it can go.
_OPTIONS = {
    "nopython": ("Numba's", "sot.check_no_breakgraph is the decorator that raises for what cannot be compiled"),
    "forceobj": ("Numba's", "what cannot be compiled runs in CPython anyway, and sot.disable keeps a function there"),
    "looplift": ("Numba's", "loops are compiled even in a function that CPython runs in part"),
    "parallel": ("Numba's", _THREADS),
    "nogil": ("Numba's", "long native work releases the GIL by itself"),
    "cache": ("Numba's", _CACHE),
    "fastmath": ("Numba's", "sums of arrays are vectorised anyway, and all other arithmetic keeps IEEE's rules"),
    "boundscheck": ("Numba's", "every index is checked, unless it is proved to be in range"),
    "error_model": ("Numba's", "Python's numbers raise and NumPy's warn, as they do without the JIT"),
    "debug": ("Numba's", "sot.explain shows what was compiled, and SOT_DISABLE=1 runs plain Python"),
    **dict.fromkeys(("locals", "signature_or_function"), ("Numba's", _TYPES)),
    "forceinline": ("Numba's", "calls of Python functions are always inlined"),
    "inline": ("Numba's and JAX's", "calls of Python functions are always inlined"),
    **dict.fromkeys(("static_argnums", "static_argnames"), ("JAX's", _STATIC)),
    **dict.fromkeys(("donate_argnums", "donate_argnames"), ("JAX's", _DONATE)),
    **dict.fromkeys(("in_shardings", "out_shardings"), ("JAX's", _PLACE)),
    "keep_unused": ("JAX's", "an argument that is not used costs nothing"),
    "compiler_options": ("JAX's", "the compiler has no options"),
}


def refuse(given: Any, options: dict[str, Any]) -> None:
    """Raises for all that is wrong at once. `given` is what stands in the place of the function."""
    complaints = list(map(_complaint, options))
    if _is_signature(given):
        complaints.insert(0, f"sot.jit takes no signature such as {given!r}, which is Numba's. Leave it out: {_TYPES}")
    if complaints:
        raise TypeError("\n".join(complaints))


def _is_signature(given: Any) -> bool:
    """Numba takes a string, one of its signatures, a tuple of its types, or a list of those."""
    if isinstance(given, list | tuple):
        return bool(given) and _is_signature(given[0])
    return isinstance(given, str) or str(type(given).__module__).startswith(("numba.core.typing.", "numba.core.types."))


def _complaint(name: str) -> str:
    if name not in _OPTIONS:
        return f"jit() got an unexpected keyword argument {name!r}; its options are 'backend' and 'device'"
    owner, reason = _OPTIONS[name]
    return f"sot.jit has no option {name!r}, which is {owner}. Leave it out: {reason}"
