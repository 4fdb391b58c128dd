"""What can be seen of a call."""

import copy
import warnings


def outcome(function, args):
    """The result or the error with the arguments afterwards, and the warnings with their lines."""
    args = copy.deepcopy(args)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*args)
        except (IndexError, ValueError, OverflowError, ZeroDivisionError) as error:
            result = repr(error)
    return (result, type(result), args), {(str(each.message), each.lineno) for each in caught}
