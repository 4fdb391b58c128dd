"""Series and frames."""

import sys
from collections import namedtuple
from typing import Any, NamedTuple

from sot.variables.concrete.wrappers.labels import is_plain, is_plain_array, is_plain_dtype

#: pandas warns at a hundred.
_MANY_BLOCKS = 50


class Options(NamedTuple):
    """Those that bear on arithmetic."""

    copy_on_write: bool | str
    inf_is_na: bool
    python_scalars: bool
    uses_numexpr: bool
    uses_bottleneck: bool


def options(_: object = None) -> tuple[Any, ...]:
    """`get_option` would take longer than a short formula, and warn of the options that are deprecated."""
    modules = sys.modules
    config = modules["pandas._config.config"]._global_config
    return (
        config["mode"].get("copy_on_write", True),
        config["mode"].get("use_inf_as_na", False),
        config["future"].get("python_scalars", False),
        modules["pandas.core.computation.expressions"].USE_NUMEXPR,
        modules["pandas.core.nanops"]._USE_BOTTLENECK,
    )


def _attribute_names(holder: Any) -> tuple[Any, ...] | None:
    attrs = holder._attrs
    return tuple(attrs) if holder._flags._allows_duplicate_labels and (not attrs or is_plain(attrs)) else None


def series_signature(series: Any) -> tuple[Any, ...] | None:
    names = _attribute_names(series)
    return (names, series._name is None) if names is not None and is_plain_array(values_of(series)) else None


def values_of(series: Any) -> Any:
    return series._mgr.blocks[0].values


def owns_values(series: Any) -> bool:
    """Whether writing to the array is all that an assignment to its items does."""
    own = vars(series)
    return not (series._mgr.blocks[0].refs.has_reference() or "_cacher" in own or own.get("_is_copy"))


def counts_from_zero(index: Any) -> bool:
    """Whether its labels are the positions."""
    return type(index) is sys.modules["pandas"].RangeIndex and index.start == 0 and index.step == 1


def is_default(index: Any) -> bool:
    return counts_from_zero(index) and index.name is None


def has_floats(index: Any) -> bool:
    return bool(index.dtype.kind == "f")


def view_of(index: Any) -> Any:
    return index.view()


def new_series(cls: Any, values: Any, index: Any, name: Any, attrs: dict[Any, Any] | None) -> Any:
    """The constructor takes three times as long, to check what is known here."""
    index = sys.modules["pandas"].RangeIndex(len(values)) if index is None else index
    manager = sys.modules["pandas.core.internals.managers"].SingleBlockManager.from_array(values, index)
    series = cls._from_mgr(manager, [index])
    series.__dict__["_name"] = name
    if attrs:
        series.__dict__["_attrs"] = attrs
    return series


def frame_signature(frame: Any) -> tuple[Any, ...] | None:
    columns, names = frame.columns, _attribute_names(frame)
    return (names,) if names is not None and columns.nlevels == 1 and columns.is_unique else None


def _position(frame: Any, name: str | int) -> int | None:
    """None unless a column has exactly this name: an index of dates or intervals would take others too."""
    columns = frame.columns
    if columns.dtype.kind not in "OUi" or name not in columns or type(position := columns.get_loc(name)) is not int:
        return None
    return position if type(columns) is sys.modules["pandas"].Index or type(name) is int else None


def column_values(frame: Any, name: str | int) -> Any:
    position = _position(frame, name)
    return None if position is None else frame._get_column_array(position)


def column_name(frame: Any, name: str | int) -> Any:
    return frame.columns[_position(frame, name)]


def has_plain_column(frame: Any, name: str | int) -> bool:
    return is_plain_array(column_values(frame, name))


def takes_columns(frame: Any) -> bool:
    """Whether some dozens of columns with strings for names can be assigned with no warning, and be found again."""
    columns = frame.columns
    is_named = type(columns) is sys.modules["pandas"].Index and columns.dtype.kind in "OU"
    return is_named and len(frame._mgr.blocks) < _MANY_BLOCKS and not vars(frame).get("_is_copy")


def owns_column(frame: Any, name: str) -> bool:
    """Like `owns_values`."""
    manager = frame._mgr
    return not manager.blocks[manager.blknos[_position(frame, name)]].refs.has_reference() or not options()[0]


def with_column(frame: Any, name: str, value: Any, *made_before: Any) -> Any:
    frame[name] = value
    return frame


# Rows.

#: What a trace takes for the class of the rows from `itertuples`, which pandas makes anew in each call.
Pandas = namedtuple("Pandas", ())


def column_dtypes(frame: Any) -> tuple[tuple[str, str], ...] | None:
    """With "O" for those that make a row one of objects. None if it takes pandas to tell."""
    if not takes_columns(frame) or not all(type(name) is str for name in frame.columns):
        return None
    dtypes = frame._mgr.get_dtypes()
    codes = [
        x.char if is_plain_dtype(x) else "O" if x.kind == "M" or x.name in ("object", "str", "string") else ""
        for x in dtypes
    ]
    return tuple(zip(frame.columns, codes)) if all(codes) else None


def rows_from(frame: Any, method: str, position: int) -> Any:
    return getattr(frame.iloc[position:], method)()


def row_at(frame: Any, method: str, position: int) -> Any:
    if method == "iloc":
        return frame.iloc[position]
    row = next(rows_from(frame.iloc[: position + 1], method, position))
    return row[1] if method == "iterrows" else row


def label_at(frame: Any, _: str, position: int) -> Any:
    return next(iter(frame.index[position : position + 1]))
