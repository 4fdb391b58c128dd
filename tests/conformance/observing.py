"""Turns what a call raises and warns of into values that a case can return."""

import warnings


def outcome_of(function, *args):
    """The result of the call, or the name of the exception that it raised."""
    try:
        return function(*args)
    except Exception as error:
        return type(error).__name__


def with_warnings(function, *args):
    """The outcome of the call, and the categories of its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = outcome_of(function, *args)
    return result, sorted({each.category.__name__ for each in caught})
