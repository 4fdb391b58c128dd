"""The functions that one jitted function comes to call: which of them are followed, and their profiles."""

from __future__ import annotations

import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from sot.methods.profiling import twins
from sot.methods.profiling.profiles import Host, Point, Profile
from sot.methods.profiling.shapes import Shapes
from sot.methods.profiling.special import Twin
from sot.opcodes.decoding.flow import INTROSPECTIVE, flow_of
from sot.opcodes.decoding.instructions import Undecodable
from sot.opcodes.packages import package_of

#: A library's function with no loop is profiled once one place has called it this often.
_CALLS = 24
#: One that has not been profiled is followed if it has fewer bytes of code than this.
_SMALL = 200
#: A function with less than one part in this many of all ticks is cold.
_COLD = 300
#: Their Python code is a shell around compiled routines, or looks at frames.
_NEVER_FOLLOWED = frozenset(
    """sot numpy scipy pandas xarray matplotlib numba torch jax dask tqdm logging warnings inspect traceback threading
    importlib re typing abc contextlib""".split()
)
#: They run once for a function, and only move its attributes about.
_DECORATORS = frozenset("cache lru_cache decorating_function wraps update_wrapper".split())


def _can_run(code: types.CodeType, namespace: dict[str, Any]) -> bool:
    try:
        flow_of(code)
    except Undecodable:
        return False
    if namespace.get("__name__") == "functools" and code.co_name in _DECORATORS:
        return False
    return type(namespace) is dict and not (INTROSPECTIVE | {"globals"}) & set(code.co_names)


def _root_of(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


class Program:
    """`package` is that of the jitted function. `substitute` gives what to call for a decorated function."""

    def __init__(self, host: Host, package: str | None, substitute: Callable[[Any], Any]) -> None:
        self.host, self.package, self.substitute = host, package, substitute
        #: The names that have been seen to change, each after the `id` of its namespace.
        self.varying: set[tuple[int, str]] = set()
        self.shapes = Shapes()
        #: All ticks so far.
        self.work = 0
        self._known: dict[tuple[int, int], tuple[types.CodeType, Profile | None]] = {}

    def profiles(self) -> list[Profile]:
        return [profile for _, profile in list(self._known.values()) if profile]

    def points(self) -> Iterator[Point]:
        return (point for profile in self.profiles() if profile.codes for point in list(profile.points.values()))

    def profile(self, code: types.CodeType, namespace: dict[str, Any]) -> Profile | None:
        if (key := (id(code), id(namespace))) not in self._known:
            self._known[key] = code, Profile(flow_of(code), namespace, self.host) if _can_run(code, namespace) else None
        return self._known[key][1]

    def cold(self) -> set[Profile]:
        profiles = [each for each in self.profiles() if each.has_run]
        callees = {each: self._callees(each) for each in profiles}
        least = sum(each.ticks for each in profiles) / _COLD
        hot: set[Profile | None] = {each for each in profiles if each.ticks > least}
        while more := {each for each in profiles if each not in hot and callees[each] & hot}:
            hot |= more
        return {each for each in profiles if each not in hot} if hot else set()

    def _callees(self, profile: Profile) -> set[Profile | None]:
        return {self._known.get(key, (None, None))[1] for key in self._called_by(profile)}

    def _called_by(self, profile: Profile) -> set[tuple[int, int]]:
        targets = (each for probe in profile.calls.values() for each in list(probe.targets.values()))
        return {(id(each.callee), id(each.globals)) for each in targets}

    def _is_foreign(self, code: types.CodeType, namespace: dict[str, Any]) -> bool:
        return _root_of(namespace) == "sot" or package_of(code.co_filename, namespace) not in (None, self.package)

    def _is_left(self, profile: Profile) -> bool:
        """A library's exact sums outgrow 64 bits at places that depend on the data, and each would cost a unit."""
        if _root_of(profile.globals) == "fractions" or not self._is_foreign(profile.flow.code, profile.globals):
            return False
        seen = (cls for probes in profile.results.values() for probe in probes for cls in list(probe.classes))
        return any(cls.__module__ == "fractions" for cls in seen)

    def followed(self, code: types.CodeType, namespace: dict[str, Any]) -> Profile | None:
        """None if CPython is to run the calls of it that native code makes."""
        _, known = self._known.get((id(code), id(namespace)), (None, None))
        if known and "warn" in code.co_names and (id(warnings.warn), id(None)) in self._called_by(known):
            # The warning may be for its caller's line, which has no frame in native code.
            return None
        if known and self._is_left(known):
            return None
        if (known and known.has_run) or str(namespace.get("__name__")).startswith("sot.methods."):
            return known or self.profile(code, namespace)
        is_left = _root_of(namespace) in _NEVER_FOLLOWED or len(code.co_code) >= _SMALL
        return None if is_left and self._is_foreign(code, namespace) else self.profile(code, namespace)

    def twin_of(self, function: types.FunctionType, calls: int) -> Any:
        """What profiled code is to call: its twin, the function itself for the time being, or None for good."""
        code, namespace = function.__code__, function.__globals__
        _, profile = self._known.get((id(code), id(namespace)), (None, None))
        if not (profile and profile.has_run) and self._is_foreign(code, namespace):
            if _root_of(namespace) in _NEVER_FOLLOWED or not _can_run(code, namespace):
                return None
            if calls < _CALLS and not flow_of(code).loops:
                return function
        profile = profile or self.profile(code, namespace)
        return profile and twins.twin(profile, function)

    def special_twin(self, method: types.FunctionType) -> Twin | None:
        """One that is only sampled does not count as having run, since it would miss its rare branches."""
        code, namespace = method.__code__, method.__globals__
        _, known = self._known.get((id(code), id(namespace)), (None, None))
        had_run = bool(known and known.has_run)
        if not (twin := self.twin_of(method, _CALLS)) or not (profile := self.profile(code, namespace)):
            return None
        has_loops = profile.flow.loops or any(type(each) is types.CodeType for each in code.co_consts)
        is_lasting = bool(has_loops) or self._is_foreign(code, namespace)
        profile.has_run = had_run or is_lasting
        return Twin(twin, is_lasting)
