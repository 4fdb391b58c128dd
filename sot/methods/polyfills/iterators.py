"""The iterators of `itertools` and the builtins, as generators. One stands in only where nothing can tell.

Their arguments are iterators already, or for the combinatorial ones sequences that cannot change. A `StopIteration`
from a function that they call ends them.
"""

from collections.abc import Iterator
from typing import Any


def mapped(function: Any, items: Any) -> Iterator[Any]:
    for item in items:
        try:
            result = function(item)
        except StopIteration:
            return
        yield result


def mapped_pairs(function: Any, firsts: Any, seconds: Any) -> Iterator[Any]:
    for first in firsts:
        for second in seconds:  # noqa: B007
            break
        else:
            return
        try:
            result = function(first, second)
        except StopIteration:
            return
        yield result


def filtered(test: Any, items: Any) -> Iterator[Any]:
    for item in items:
        try:
            if not (item if test is None else test(item)):
                continue
        except StopIteration:
            return
        yield item


def taken_while(test: Any, items: Any) -> Iterator[Any]:
    for item in items:
        try:
            if not test(item):
                return
        except StopIteration:
            return
        yield item


def accumulated(items: Any, function: Any) -> Iterator[Any]:
    for total in items:
        while True:
            yield total
            for item in items:  # noqa: B007
                break
            else:
                return
            try:
                total = total + item if function is None else function(total, item)
            except StopIteration:
                return


def zipped(firsts: Any, seconds: Any) -> Iterator[Any]:
    for first in firsts:
        for second in seconds:  # noqa: B007
            break
        else:
            return
        yield first, second


def enumerated(items: Any, count: int) -> Iterator[Any]:
    for item in items:
        yield count, item
        count += 1


def counted(count: Any, step: Any) -> Iterator[Any]:
    while True:
        yield count
        count = count + step


def first_items(items: Any, left: int) -> Iterator[Any]:
    if left:
        for item in items:
            yield item
            left -= 1
            if not left:
                return


def chained(firsts: Any, seconds: Any) -> Iterator[Any]:
    for item in firsts:
        yield item
    for item in seconds:
        yield item


def pairwise(items: Any) -> Iterator[Any]:
    for old in items:
        for new in items:
            yield old, new
            old = new
        return


def product_of_two(firsts: Any, seconds: Any) -> Iterator[Any]:
    for first in firsts:
        for second in seconds:
            yield first, second


def product_of_three(firsts: Any, seconds: Any, thirds: Any) -> Iterator[Any]:
    for first in firsts:
        for second in seconds:
            for third in thirds:
                yield first, second, third


def pairs(pool: Any, _: int) -> Iterator[Any]:
    for i, first in enumerate(pool):
        for j in range(i + 1, len(pool)):
            yield first, pool[j]


def triples(pool: Any, _: int) -> Iterator[Any]:
    for i, first in enumerate(pool):
        for j in range(i + 1, len(pool)):
            for k in range(j + 1, len(pool)):
                yield first, pool[j], pool[k]


def pairs_with_replacement(pool: Any, _: int) -> Iterator[Any]:
    for i, first in enumerate(pool):
        for j in range(i, len(pool)):
            yield first, pool[j]


def ordered_pairs(pool: Any, _: int) -> Iterator[Any]:
    for i, first in enumerate(pool):
        for j, second in enumerate(pool):
            if i != j:
                yield first, second
