"""`inspect.getfullargspec` for plain functions. Decorators use it in every call, and its source is long to trace."""

from collections.abc import Callable
from inspect import CO_VARARGS, CO_VARKEYWORDS, FullArgSpec
from types import FunctionType
from typing import Any

_OVERRIDES = ("__signature__", "__text_signature__", "_partialmethod", "__partialmethod__")


def getfullargspec(general: Callable[[Any], FullArgSpec], func: Any) -> FullArgSpec:
    if type(func) is not FunctionType:
        return general(func)
    for name in _OVERRIDES:
        if hasattr(func, name):
            return general(func)
    code, defaults, keyword_defaults = func.__code__, func.__defaults__, func.__kwdefaults__
    if func.__annotations__ or (defaults and len(defaults) > code.co_argcount):
        return general(func)
    names, end = code.co_varnames, code.co_argcount + code.co_kwonlyargcount
    keywords = list(names[code.co_argcount : end])
    varargs = names[end] if code.co_flags & CO_VARARGS else None
    varkw = names[end + (varargs is not None)] if code.co_flags & CO_VARKEYWORDS else None
    given = {name: keyword_defaults[name] for name in keywords if name in keyword_defaults} if keyword_defaults else {}
    return FullArgSpec(list(names[: code.co_argcount]), varargs, varkw, defaults or None, keywords, given or None, {})
