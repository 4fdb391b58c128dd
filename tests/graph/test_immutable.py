from dataclasses import field

from sot.graph.immutable import immutable


@immutable(slots=True)
class Named:
    size: float
    name: str = field(default="", compare=False)


@immutable()
class Other(Named):
    pass


@immutable(eq=False)
class Unique:
    size: float


def test_equality_goes_by_the_class_and_the_fields_that_compare():
    assert len({Named(1, "a"), Named(1, "b"), Named(2), Other(1)}) == 3
    assert Named(nan := float("nan")) == Named(nan) != Named(float("nan"))
    assert len({Unique(1), Unique(1)}) == 2


def test_it_prints_as_a_dataclass_does():
    assert repr(Other(1, "a")) == "Other(size=1, name='a')"
