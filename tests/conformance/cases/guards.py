"""A cached call must notice every change to the things the function reads."""

import collections
import functools
import types

import numpy as np

from tests.conformance.observing import outcome_of

GAIN = 2.0
WEIGHTS = None
ACTIVATION = None


def case_global_rebound_between_calls(jit):
    """A global is read at each call, whatever its value and type have become."""
    global GAIN
    GAIN = 2.0

    def f(x):
        return x * GAIN + 1

    g = jit(f)
    x = np.arange(3)
    seen = []
    for GAIN in (2.0, 2.0, 5.0, 5, np.array([1, 0, -1]), 2.0):
        seen.append(g(x))
    return seen


def case_global_array_contents_changed(jit):
    """The contents of a global array are never frozen, small as it may be."""
    global WEIGHTS
    WEIGHTS = np.array([1.0, 2.0, 3.0])

    def f(x):
        return x * WEIGHTS + WEIGHTS[0] + WEIGHTS.sum()

    g = jit(f)
    x = np.ones(3)
    seen = [g(x), g(x)]
    WEIGHTS[0] = 40.0
    seen.append(g(x))
    WEIGHTS = np.array([7.0, 8.0, 9.0])
    seen.append(g(x))
    return seen


def case_global_callee_replaced(jit):
    """Rebinding a global function two calls deep changes the result."""
    global ACTIVATION
    ACTIVATION = np.abs

    def layer(x):
        return ACTIVATION(x - 2.0)

    def f(x):
        return layer(x) * 3.0

    g = jit(f)
    x = np.arange(5.0)
    seen = []
    for ACTIVATION in (np.abs, np.abs, np.square, lambda v: v + 0.5, np.abs):
        seen.append(g(x))
    return seen


def case_global_deleted_then_restored(jit):
    """A deleted global raises NameError and works again once it is back."""
    global GAIN
    GAIN = 3.0

    def f(x):
        return x + GAIN

    g = jit(f)
    x = np.arange(3.0)
    seen = [g(x), g(x)]
    del GAIN
    seen.append(outcome_of(g, x))
    GAIN = 4.0
    seen.append(g(x))
    return seen


def case_closure_cell_reassigned(jit):
    """A closure variable is read from its cell at each call."""
    offset = 1

    def f(x):
        return x + offset

    g = jit(f)
    x = np.arange(4, dtype=np.int16)
    seen = []
    for offset in (1, 1, 9, 0.5, np.int64(9)):
        seen.append(g(x))
    return seen


def case_closures_sharing_one_code_object(jit):
    """Closures made by one factory keep their own captured values."""

    def make(power, bias):
        def f(x):
            return x**power + bias

        return f

    first, second = jit(make(2, 1.0)), jit(make(3, np.full(4, -1.0)))
    x = np.arange(4.0)
    return [g(x) for g in (first, second, first, second)]


def case_defaults_replaced(jit):
    """Replacing positional or keyword-only defaults takes effect at once."""

    def f(x, slope=2.0, *, shift=0.0):
        return x * slope + shift

    g = jit(f)
    x = np.arange(3.0)
    seen = [g(x), g(x)]
    f.__defaults__ = (-4.0,)
    seen.append(g(x))
    f.__kwdefaults__["shift"] = 10.0
    seen += [g(x), g(x, shift=1.0), g(slope=1.0, x=x)]
    return seen


def case_callbacks_differing_only_in_bound_values(jit):
    """Callables with the same code but other defaults or partial arguments are distinct."""

    def f(x, step):
        return step(x) * 2

    g = jit(f)
    x = np.arange(4)
    steps = [lambda v, k=k: v + k for k in (1, 1, 5, -3)]
    steps += [functools.partial(np.maximum, k) for k in (1, 1, 2)]
    return [g(x, step) for step in steps]


def case_method_patched_on_class_and_instance(jit):
    """A method replaced on the class, or shadowed on the instance, is the one called."""

    class Filter:
        def apply(self, x):
            return x + 1.0

    def f(obj, x):
        return obj.apply(x) * 2.0

    g = jit(f)
    obj, x = Filter(), np.arange(3.0)
    seen = [g(obj, x), g(obj, x)]
    Filter.apply = lambda self, x: x - 7.0
    seen.append(g(obj, x))
    obj.apply = lambda x: x * x
    seen.append(g(obj, x))
    del obj.apply
    seen.append(g(obj, x))
    return seen


def case_nested_attribute_mutated(jit):
    """Attributes that steer a branch or feed arithmetic are read at each call."""

    def f(model, x):
        y = x * model.options.rate
        return np.maximum(y, model.floor) if model.options.clamp else y

    g = jit(f)
    model = types.SimpleNamespace(options=types.SimpleNamespace(rate=0.5, clamp=False), floor=np.ones(4))
    x = np.arange(4.0)
    seen = [g(model, x), g(model, x)]
    model.options.rate = 0.75
    seen.append(g(model, x))
    model.options.clamp = True
    seen.append(g(model, x))
    model.floor = np.full(4, 2.0)
    seen.append(g(model, x))
    return seen


def case_inherited_class_attribute_changed(jit):
    """A class attribute may change on the base class or be shadowed further down."""

    class Base:
        unit = 1.0

    class Derived(Base):
        pass

    obj = Derived()

    def f(x):
        return x * obj.unit

    g = jit(f)
    x = np.arange(3.0)
    seen = [g(x), g(x)]
    for owner, unit in ((Base, 2.0), (Derived, 3.0), (obj, 4.0)):
        owner.unit = unit
        seen.append(g(x))
    return seen


def case_module_attribute_patched(jit):
    """A function or constant patched on a module object is picked up."""
    settings = types.ModuleType("settings")
    settings.combine = np.add
    settings.LEVEL = 2.0

    def f(x):
        return settings.combine(x, settings.LEVEL)

    g = jit(f)
    x = np.arange(4.0)
    seen = [g(x), g(x)]
    settings.combine = np.multiply
    seen.append(g(x))
    settings.LEVEL = 8.0
    seen.append(g(x))
    return seen


def case_equal_dicts_in_another_order(jit):
    """Dicts that compare equal are still iterated in their own order."""

    def f(x, stages):
        for amount in stages.values():
            x = x * 10 + amount
        return x, list(stages)

    g = jit(f)
    x = np.arange(3)
    seen = [g(x, d) for d in ({"a": 1, "b": 2}, {"a": 1, "b": 2}, {"b": 2, "a": 1})]
    ordered = collections.OrderedDict(a=1, b=2)
    seen += [g(x, ordered), g(x, ordered)]
    ordered.move_to_end("a")
    seen.append(g(x, ordered))
    return seen


def case_absent_key_and_attribute_appear(jit):
    """That a key or attribute was missing last time says nothing about this time."""

    def f(x, options, obj):
        y = x * options.get("scale", 1.0) + getattr(obj, "bias", 0.0)
        return y[::-1] if "flip" in options else y

    g = jit(f)
    x, options, obj = np.arange(1.0, 4.0), {"other": 0}, types.SimpleNamespace()
    seen = [g(x, options, obj), g(x, options, obj)]
    options["scale"] = 4.0
    seen.append(g(x, options, obj))
    obj.bias = 0.5
    seen.append(g(x, options, obj))
    del options["other"]
    options["flip"] = None
    seen.append(g(x, options, obj))
    return seen


def case_list_argument_grows_and_changes(jit):
    """The length and items of a list are those it has at the time of the call."""

    def f(parts):
        total = parts[-1] * len(parts)
        for part in parts[:-1]:
            total = total + part
        return total

    g = jit(f)
    parts = [np.arange(3.0), np.ones(3)]
    seen = [g(parts), g(parts)]
    parts.append(np.full(3, 5.0))
    seen.append(g(parts))
    parts[0] = 100
    seen.append(g(parts))
    del parts[1:]
    seen.append(g(parts))
    return seen


def case_positive_and_negative_zero_argument(jit):
    """0.0 and -0.0 compare equal but are different arguments."""

    def f(x, z):
        return np.copysign(x, z), x * z, np.arctan2(z, -x), np.full(2, z)

    g = jit(f)
    x = np.array([1.0, 2.0])
    return [g(x, z) for z in (0.0, 0.0, -0.0, 0.0, -0.0)]


def case_equal_scalars_of_different_types(jit):
    """1, 1.0, True and their NumPy twins each give their own result type."""

    def f(x, k):
        return x + k, k + k

    g = jit(f)
    x = np.array([True, False])
    scalars = (1, 1.0, True, 1 + 0j, np.float32(1), np.int8(1), np.True_)
    return [g(x, k) for k in scalars + scalars]


def case_nan_argument(jit):
    """A NaN argument is neither confused with a number nor assumed equal to itself."""

    def f(x, limit):
        if limit != limit:
            return x - 1.0
        return np.minimum(x, limit) if limit < 2.0 else x + limit

    g = jit(f)
    x = np.arange(4.0)
    limits = (1.0, 1.0, float("nan"), float("nan"), 3.0, float("inf"), np.nan, 1.0)
    return [g(x, limit) for limit in limits]
