"""What arguments take."""

import os
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, TypeAlias

from ._native import Entry, StreamId

Name: TypeAlias = str | bytes
Value: TypeAlias = str | bytes | bytearray | memoryview
Fields: TypeAlias = Mapping[Any, Any] | Iterable[tuple[Value, Value]] | Entry
Id: TypeAlias = StreamId | Entry | str | bytes | datetime
Ids: TypeAlias = StreamId | Entry | str | bytes | Iterable[Id]
Span: TypeAlias = timedelta | float
PathLike: TypeAlias = str | os.PathLike[str]
