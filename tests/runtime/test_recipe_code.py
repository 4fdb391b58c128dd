import gc
import operator
import weakref

import pytest

from sot.graph import INT, Value
from sot.graph.recipes import Call, Case, Computed, Constant, Definition, Display, Made
from sot.opcodes.exits.plans import Plan
from sot.runtime.recipe_code import compile_recipe

TAG = Computed(Value(INT))
PAIR, ITEMS = Made(0), Made(1)
NOTHING = Constant(None)


class Thing:
    pass


def take(objects, result, *values):
    return compile_recipe(Plan(objects, result=result), (), result, {})((0, *values))


def unless_zero(recipe):
    return Case(TAG, ((0, NOTHING),), recipe)


@pytest.mark.parametrize("first", [PAIR, ITEMS])
@pytest.mark.parametrize("named", [lambda made: made, unless_zero], ids=["in line", "on demand"])
def test_a_tuple_may_hold_itself_through_a_list(first, named):
    objects = [
        Definition(PAIR, Display(tuple, (ITEMS, TAG)), ()),
        Definition(ITEMS, Display(list, ()), (Call(list.append, (ITEMS, PAIR)),)),
    ]
    _, pair, items = take(objects, Display(tuple, (named(first), PAIR, ITEMS)), 7)
    assert pair[0] is items and pair[1] == 7 and len(items) == 1 and items[0] is pair


@pytest.mark.parametrize("tag", [0, 1])
def test_an_object_is_made_only_in_an_arm_that_is_taken_and_then_once(tag):
    made = []
    objects = [Definition(ITEMS, Call(Thing, ()), (Call(list.append, (Constant(made), ITEMS)),))]
    first, second = take(objects, Display(tuple, (unless_zero(ITEMS), unless_zero(ITEMS))), tag)
    assert first is second and made == [first] * tag


def test_nothing_keeps_an_object_alive_once_the_exit_is_taken():
    objects = [Definition(ITEMS, Call(Thing, ()), (Call(setattr, (ITEMS, Constant("id"), Call(id, (ITEMS,)))),))]
    gc.disable()
    try:
        made = weakref.ref(take(objects, unless_zero(ITEMS), 1))
        assert made() is None
    finally:
        gc.enable()


def test_text_is_never_code():
    key = "'] = 1; raise SystemExit #"
    objects = [Definition(ITEMS, Call(dict, ()), (Call(operator.setitem, (ITEMS, Constant(key), TAG)),))]
    assert take(objects, ITEMS, 3) == {key: 3}
