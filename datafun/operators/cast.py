"""`cast`: fields converted to the types that the user names, where nothing is lost."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from functools import cached_property
from math import floor
from numbers import Number, Real
from typing import Any, Self
from uuid import UUID

from datafun.engine.context import KnownFields
from datafun.engine.demand import Needs, union
from datafun.engine.failures import OnError
from datafun.engine.traits import CALLS_SERIALLY
from datafun.errors import DataError
from datafun.formats.base import as_setting
from datafun.formats.cell_types import CellError, TypeOptions, converter, is_built_in
from datafun.operators.fields import untyped
from datafun.operators.map import Map
from datafun.values import arguments
from datafun.values.field_paths import fields_of, find_all, outer_names, replaced
from datafun.values.nan import is_missing, is_nan
from datafun.values.pickling import PickledUncached
from datafun.values.records import Record
from datafun.values.reprs import function_name, shorten

_ANY_TIME = datetime(2000, 10, 10, 10, 10, 10)


def _exactly(value: Any, made: Any) -> Any:
    if made != value:
        raise ValueError("It would change")
    return made


def _from_number(value: Any, kind: Any) -> Any:
    if is_nan(value) and kind in (int, bool):
        raise ValueError(f"If it means no value, list {str(value)!r} in null_values=")
    if kind is Decimal:
        return Decimal(repr(value) if type(value) is float else value)  # 0.1 is what it shows
    if kind is float and isinstance(value, Decimal) and value.is_finite():
        _exactly(value, Decimal(repr(float(value))))
        return float(value)
    return kind(value) if is_nan(value) else _exactly(value, kind(value))


def _from_time(value: date, kind: Any) -> Any:
    if not isinstance(value, datetime):
        return datetime.combine(value, time()) if kind is datetime else value
    if kind is datetime:
        return value
    if value.time() != time() or getattr(value, "nanosecond", 0) != 0:
        raise ValueError("Its time would be lost")
    return value.date()


def _from_value(value: Any, kind: Any) -> Any:
    """Convert a value that is not text to a built-in type."""
    if isinstance(value, Number) and kind in (int, float, Decimal, bool):
        return _from_number(value, kind)
    if isinstance(value, date) and kind in (date, datetime):
        return _from_time(value, kind)
    if kind is str and isinstance(value, date | time):
        return value.isoformat()
    if kind is str and isinstance(value, Number | UUID):
        return str(value)
    if isinstance(value, Number):
        raise ValueError('For digits such as 20240115, give date_format="%Y%m%d"')
    raise ValueError("Only text, numbers and times convert")


class _FieldCaster:
    def __init__(self, name: str, kind: Any, options: TypeOptions) -> None:
        self._name = name
        self._kind = kind
        self._from_text: Any = converter(name, options)
        self._nulls = frozenset(options.null_values)
        formats = options.date_format
        form = formats.get(name) if isinstance(formats, Mapping) else formats
        #: How many digits a time has in its form. As a number it has lost its leading zeros.
        self._digits = 0
        if form and kind in (date, datetime):
            self._digits = len(_ANY_TIME.strftime(form))

    def __call__(self, value: Any) -> Any:
        if self._nulls and isinstance(value, Number) and str(value) in self._nulls:
            return None
        if self._digits and isinstance(value, Real) and value % 1 == 0:
            value = str(floor(value)).zfill(self._digits)
        if isinstance(value, str):
            try:
                return self._from_text(value.value if isinstance(value, Enum) else str(value))
            except CellError as error:
                raise DataError(f"The field{str(error).removeprefix('column')}") from None
        if value is None or is_missing(value):
            return None
        if self._kind in (str, date, datetime) and is_nan(value):  # pandas' gap in any column
            return None
        if not is_built_in(self._kind):
            return self._kind(value)
        return value if type(value) is self._kind else self._converted(value)

    def _converted(self, value: Any) -> Any:
        is_numpy_scalar = getattr(value, "ndim", None) == 0 and hasattr(value, "item")
        try:
            return _from_value(_of_numpy(value) if is_numpy_scalar else value, self._kind)
        except (ValueError, TypeError, ArithmeticError) as error:
            raise DataError(
                f"The field {self._name!r} holds {shorten(value)}, which does not convert to "
                f"{function_name(self._kind)}. {error}. To round or clean it, give a function."
            ) from None


def _of_numpy(scalar: Any) -> Any:
    """Give a NumPy scalar's Python value. `item` alone makes a time in nanoseconds a number."""
    if getattr(scalar.dtype, "kind", None) in ("M", "m"):
        return _exactly(scalar, scalar.astype(f"{scalar.dtype.kind}8[us]")).item()
    return scalar.item()


@dataclass
class _Caster(PickledUncached):
    options: TypeOptions
    missing_ok: bool

    @cached_property
    def _casters(self) -> dict[str, _FieldCaster]:
        types = self.options.types or {}
        return {name: _FieldCaster(name, kind, self.options) for name, kind in types.items()}

    def __call__(self, record: Any) -> Record:
        made = fields_of(record)
        for name, cast in self._casters.items():
            if name in made:
                made[name] = cast(made[name])
                continue
            for found in find_all(made, [name], self.missing_ok).values():
                if found.is_reached:
                    made = replaced(made, found.steps, cast(found.value))
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        return _Caster, (self.options, self.missing_ok)


@dataclass(frozen=True, eq=False, kw_only=True)
class Cast(Map):
    kind = "Cast"
    traits = replace(CALLS_SERIALLY, passes_records=True)
    f: _Caster

    @classmethod
    def of(
        cls, types: Any, missing_ok: bool, on_error: OnError, name: str, **text_options: Any
    ) -> Self:
        if not isinstance(types, Mapping):
            raise TypeError(f'types must be like {{"amount": float}}, not {shorten(types)}')
        if types:
            arguments.names("The fields of types", types)
        options = TypeOptions(types=dict(types), **text_options)
        options.check_types()
        caster = _Caster(options, arguments.flag("missing_ok", missing_ok))
        return cls(f=caster, on_error=arguments.error_policy(on_error), name=name)

    @property
    def _may_change_input(self) -> bool:
        return False

    @property
    def _names(self) -> list[str]:
        return list(self.f.options.types or ())

    @property
    def detail(self) -> str:
        return ", ".join(self._names)

    def settings(self) -> dict[str, Any]:
        return as_setting({**vars(self.f.options), "missing_ok": self.f.missing_ok})  # type: ignore[no-any-return]

    def needs(self, wanted: Needs) -> Needs:
        return union(wanted, outer_names(self._names))

    def fields_after(self, before: KnownFields) -> KnownFields:
        return untyped(before, self._names)
