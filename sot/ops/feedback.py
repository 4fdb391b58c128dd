"""Type feedback: what runs have shown where a trace guessed wrong, so that the next trace knows better.

A trace cannot see data, so it guesses the type of a call's result, and that sizes which meet are equal. A run that
finds otherwise says so here and takes its side exit. That refutes the trace, and the call goes on in a new one.
"""

import copy
import hashlib
import pickle
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np

from sot.graph.printer import name_of
from sot.graph.probes import Feedback, Probe
from sot.ops.silencing import silence
from sot.ops.sketches import sketched

#: After this many lessons about one place, a wrong guess there is an ordinary side exit.
_MOST_LESSONS = 16
#: After so many exits for one name, the graph reads it afresh each time.
_MANY_CHANGES = 8
#: How many values of a number get a trace each, where Python needs it in every iteration of a loop.
_MOST_VALUES = 2
_GENERATORS = (np.random.Generator, np.random.RandomState)


class Guesses:
    """Those of one trace. What it hands to a graph holds nothing else of the trace's."""

    def __init__(self, feedback: Feedback) -> None:
        self.feedback = feedback
        #: The places at which a run has found otherwise.
        self.wrong: list[Hashable] = []
        self._specialised = Counter[Hashable]()

    def admits(self, site: Hashable, value: Any, *, is_in_loop: bool) -> bool:
        """Whether to specialise for it. A number that keeps changing, such as a loop's counter, had better break.

        In a loop that the graph keeps, a break would cost more than many traces, unless there is one anyway.
        """
        if is_in_loop:
            return site not in self.feedback.wanting
        self._specialised[site] += 1
        values = self.feedback.values[site, self._specialised[site]]
        if len(values) < _MOST_VALUES:
            values.add(value)
        return value in values

    def _refute(self, place: Hashable, result: Any) -> None:
        self.feedback.lessons[place] += 1
        if self.feedback.lessons[place] <= _MOST_LESSONS:
            self.feedback.seen[place] = sketched(result)
            self.wrong.append(place)

    def probe(self, place: Hashable, function: Any, fits: Callable[[Any], bool], *, is_costly: bool) -> Probe:
        """For a call whose first result should be one that `fits`."""

        def observe(result: Any) -> None:
            if not fits(result):
                self._refute(place, result)

        return Probe(_once(function, fits, self.feedback.kept) if is_costly else function, observe, is_costly=is_costly)

    def trial(self, place: Hashable, function: Any) -> Probe:
        """Makes a call for which there is no guess, only to learn from it. A draw is made from a copied generator."""

        def attempt(*args: Any, **kwargs: Any) -> Any:
            with silence():
                return function(*(copy.deepcopy(x) if type(x) in _GENERATORS else x for x in args), **kwargs)

        return Probe(attempt, partial(self._refute, place))

    def alarm(self, place: Hashable) -> Probe:
        """For a call that is made only where a guess is wrong."""
        return Probe(bool, partial(self._refute, place))

    def changes(self) -> Probe:
        """For the guess that opaque calls leave alone what the trace reads. It is told the name of what they change."""

        def observe(name: str) -> None:
            self.feedback.lessons[place := (Guesses.changes, name)] += 1
            if self.feedback.lessons[place] == _MANY_CHANGES:
                self.feedback.volatile.add(name)
                self.wrong.append(place)

        return Probe(bool, observe)

    def has_lesson(self, site: Hashable, question: Hashable) -> bool:
        return any(place[:2] == (site, question) for place in list(self.feedback.seen))


def _once(function: Any, fits: Callable[[Any], bool], kept: dict[bytes, Any]) -> Callable[..., Any]:
    """A pure function whose result, if it does not fit, waits for the next trace rather than be worked out again."""

    def digest(*call: Any) -> bytes:
        return hashlib.sha256(pickle.dumps((name_of(function), *call))).digest()

    def call(*args: Any, **kwargs: Any) -> Any:
        result = kept.pop(digest(args, kwargs), None) if kept else None
        kept.clear()
        result = function(*args, **kwargs) if result is None else result
        if not fits(result):
            kept[digest(args, kwargs)] = result
        return result

    return call
