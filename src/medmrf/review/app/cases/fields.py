"""The values of one request, each checked as it is taken."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

Value = TypeVar("Value")


class Fields(dict[str, Any]):
    def text(self, name: str, default: str | None = None) -> str:
        if not isinstance(value := self.get(name, default), str):
            raise InputError(f"the request's {name} must be text")
        return value

    def whole(self, name: str) -> int:
        return self._taken(name, int)

    def number(self, name: str) -> float:
        return self._taken(name, float)

    def array(self, name: str) -> Floats:
        return self._taken(name, lambda value: np.asarray_chkfinite(value or [], float))

    def _taken(self, name: str, convert: Callable[[Any], Value]) -> Value:
        try:
            return convert(self.get(name) or 0)
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(f"the request's {name} must hold numbers") from error
