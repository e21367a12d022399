"""Masks as one label map, even where they overlap: each combination of structures gets a code."""

from collections.abc import Mapping

import numpy as np

from medmrf.imaging.case import LabelMasks
from medmrf.runtime.arrays import Bools, Ints
from medmrf.runtime.errors import InputError


class Codebook:
    """Code 0 is the background. The others are numbered as they are first met."""

    def __init__(self) -> None:
        self._codes: dict[frozenset[str], int] = {frozenset(): 0}

    def encoded(self, masks: Mapping[str, Bools], shape: tuple[int, ...]) -> Ints:
        codes = np.zeros(shape, np.uint16)
        for name in sorted(masks):
            inside = np.flatnonzero(masks[name])
            earlier, combinations = codes.ravel()[inside], list(self._codes)
            recoded = np.zeros(len(combinations), np.uint16)
            for code in np.unique(earlier).tolist():
                recoded[code] = self._code_of(combinations[code] | {name})
            codes.ravel()[inside] = recoded[earlier]
        return codes

    def members(self, name: str) -> list[int]:
        """Return the codes that hold a structure, or one that no voxel has."""
        return [code for names, code in self._codes.items() if name in names] or [len(self._codes)]

    def decoded(self, codes: Ints, structures: list[str]) -> Mapping[str, Bools]:
        return LabelMasks(codes, {name: self.members(name) for name in structures})

    def _code_of(self, combination: frozenset[str]) -> int:
        if len(self._codes) == np.iinfo(np.uint16).max:
            raise InputError(f"the masks overlap in over {len(self._codes):,} different ways")
        return self._codes.setdefault(combination, len(self._codes))
