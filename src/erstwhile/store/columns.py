"""Column types that hold the same values on every engine."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json, to_json
from sqlalchemy import ARRAY, BigInteger, ColumnElement, Dialect, LargeBinary, Text, TypeDecorator, func
from sqlalchemy.types import TypeEngine, UserDefinedType

from erstwhile.store.errors import DamagedError
from erstwhile.text.json_text import compact_json

Vector = NDArray[np.float32]

_HALF, _BIG_HALF = np.dtype("<f2"), np.dtype(">f2")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# A Unicode noncharacter: reserved for a program's internal use, so hardly ever in real text.
_ESCAPE = "\ufdd0"
_ESCAPED = re.compile(f"{_ESCAPE}([01])")


class AnyText(TypeDecorator[str]):
    """Text that may hold NUL, which PostgreSQL rejects and SQLite's functions stop at."""

    impl = Text
    cache_ok = True

    # Plain functions save a call for each value, which `process_bind_param` would add.
    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any]:
        return _escaped

    def result_processor(self, dialect: Dialect, coltype: Any) -> Callable[[Any], Any]:
        return _unescaped

    def process_literal_param(self, value: str | None, dialect: Dialect) -> str:
        return _escaped(value) or ""


def _escaped(value: str | None) -> str | None:
    if not value or (_ESCAPE not in value and "\0" not in value):
        return value
    return value.replace(_ESCAPE, f"{_ESCAPE}1").replace("\0", f"{_ESCAPE}0")


def _unescaped(value: str | None) -> str | None:
    if value and _ESCAPE in value:
        return _ESCAPED.sub(lambda match: "\0" if match[1] == "0" else _ESCAPE, value)
    return value


class SortedText(AnyText):
    """Text that sorts by its code points, whatever the server's locale."""

    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return dialect.type_descriptor(Text(collation="C" if _is_postgres(dialect) else None))


class Json(TypeDecorator[Any]):
    """JSON as text, which keeps the order of keys and any `\\u0000`."""

    impl = Text
    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any]:
        return _json_text

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        if value in ("[]", "{}"):
            return [] if value == "[]" else {}
        try:
            return None if value is None else json.loads(value)
        except ValueError:
            raise DamagedError("a value is not JSON") from None


def _json_text(value: Any) -> str | None:
    if type(value) in (list, dict) and not value:
        return str(value)
    return None if value is None else compact_json(value)


class ShallowJson(Json):
    """JSON that Erstwhile generates. Its nesting is bounded, so a much faster library can read and write it."""

    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any]:
        return lambda value: None if value is None else to_json(value).decode()

    def result_processor(self, dialect: Dialect, coltype: Any) -> Callable[[Any], Any]:
        return _parse_shallow


def _parse_shallow(value: str) -> Any:
    try:
        return from_json(value)
    except ValueError:
        raise DamagedError("a value is not JSON") from None


class Instant(TypeDecorator[datetime]):
    """Microseconds since 1970 in UTC, so that no time zone of a server or a session matters."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return _microseconds(value)

    def bind_processor(self, dialect: Dialect) -> Callable[[Any], Any]:
        return _microseconds

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        try:
            return None if value is None else _EPOCH + value * _MICROSECOND
        except OverflowError:
            raise DamagedError("a time is out of range") from None


def _microseconds(value: datetime | None) -> int | None:
    return None if value is None else (value - _EPOCH) // _MICROSECOND


class Terms(TypeDecorator[list[str]]):
    """A passage's search terms, with repeats: an array where the engine has arrays."""

    impl = Text
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return dialect.type_descriptor(ARRAY(Text, dimensions=1) if _is_postgres(dialect) else Text())

    def process_bind_param(self, value: list[str] | None, dialect: Dialect) -> list[str] | str | None:
        return value if value is None or _is_postgres(dialect) else " ".join(value)

    def result_processor(self, dialect: Dialect, coltype: Any) -> Callable[[Any], Any] | None:
        # The column is never null, and PostgreSQL's driver makes a list.
        return None if _is_postgres(dialect) else str.split


class PgHalfVector(UserDefinedType[Any]):
    """pgvector's `halfvec`, read in its binary form, which is many times quicker to decode than its text."""

    cache_ok = True

    def __init__(self, width: int | None = None) -> None:
        self.width = width

    def get_col_spec(self, **_: Any) -> str:
        return f"halfvec({self.width})" if self.width else "halfvec"

    def column_expression(self, column: ColumnElement[Any]) -> ColumnElement[Any]:
        return func.halfvec_send(column, type_=column.type)


class HalfVector(TypeDecorator[Vector]):
    """A unit vector in 16-bit floats: half the size, and cosines still right to three places."""

    impl = LargeBinary
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return dialect.type_descriptor(PgHalfVector() if _is_postgres(dialect) else LargeBinary())

    def process_bind_param(self, value: Vector | None, dialect: Dialect) -> bytes | str | None:
        if value is None:
            return None
        halves = value.astype(_HALF)
        # Five digits tell any two 16-bit floats apart.
        return (
            f"[{('%.5g,' * len(halves) % tuple(halves.tolist()))[:-1]}]" if _is_postgres(dialect) else halves.tobytes()
        )

    def result_processor(self, dialect: Dialect, coltype: Any) -> Callable[[Any], Any]:
        # Left in 16 bits, because widening many vectors at once is far quicker.
        dtype, offset = (_BIG_HALF, 4) if _is_postgres(dialect) else (_HALF, 0)
        return lambda value: None if value is None else np.frombuffer(value, dtype, -1, offset)


def to_float32(halves: NDArray[Any]) -> Vector:
    """Converts finite 16-bit floats by shifting their bits, which is four times faster than NumPy's cast."""
    bits = halves.astype(np.float16, copy=False).view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= ~0x70000000
    wide = bits.view(np.float32)
    # The exponents' biases differ by 112.
    wide *= np.float32(2.0**112)
    return wide


def _is_postgres(dialect: Dialect) -> bool:
    return dialect.name == "postgresql"
