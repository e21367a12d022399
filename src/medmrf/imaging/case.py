"""An image with what is known to be true of it, and sets of these that need not fit in memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, overload

import numpy as np

from medmrf.imaging.image import Image
from medmrf.runtime.arrays import Array, Bools, Floats
from medmrf.runtime.errors import InputError

# What programs write for the inside of a plain mask.
TRUE_VALUES = (1, 254, 255, 2**15 - 1, 2**16 - 1)
# A structure that is known only by its colour is called, say, colour_ff0000.
COLOUR_PREFIX = "colour_"


class LabelMasks(Mapping[str, Bools]):
    """The masks of a label map. Each is made when asked for, as a CT's dozen would take a gigabyte.

    `members` gives the values that make up each structure: one, or several for an nnU-Net region.
    """

    def __init__(self, labels: Array, members: Mapping[str, Sequence[int]]) -> None:
        self.labels, self.members = labels, members

    def __getitem__(self, name: str) -> Bools:
        first, *others = self.members[name]
        mask = self.labels == first
        for value in others:
            mask |= self.labels == value
        return mask

    def __contains__(self, name: object) -> bool:
        return name in self.members

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)


@dataclass(frozen=True, eq=False)
class Case:
    """One image with its truth.

    Parameters
    ----------
    image : Image
        The scan, which may have channels.
    landmarks : mapping of str to array of shape (points, ndim)
        Each structure's points as array indices, in contour order.
    masks : mapping of str to boolean array
        Each structure's voxels, on the image's grid. A structure that is not named was not labelled,
        and an empty mask means that it is absent.
    label_values : mapping of str to int
        Each structure's value, where the masks came from one label map.
    id : str
        The case's name in messages and scores.
    patient : str
        Cases of one patient stay in one fold.
    ignored : boolean array, optional
        Voxels that nobody has labelled. They count neither in training nor in scores.
    probabilities : mapping of str to array
        Another program's probability of each structure at each voxel, for the appearance "given".

    Examples
    --------
    >>> image = medmrf.Image.from_array(np.eye(3))
    >>> int(medmrf.Case(image, masks={"diagonal": np.eye(3)}).masks["diagonal"].sum())
    3
    """

    image: Image
    landmarks: Mapping[str, Floats] = field(default_factory=dict)
    masks: Mapping[str, Bools] = field(default_factory=dict)
    label_values: Mapping[str, int] = field(default_factory=dict)
    id: str = ""
    patient: str = ""
    ignored: Bools | None = None
    probabilities: Mapping[str, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        landmarks = {name: np.asarray(points, float) for name, points in self.landmarks.items()}
        object.__setattr__(self, "landmarks", landmarks)
        for name, points in landmarks.items():
            if points.ndim != 2 or points.shape[1] != self.image.ndim:
                raise self._error(
                    f"landmarks of {name} have shape {points.shape}, but the image is {self.image.ndim}D"
                )
            if not np.isfinite(points).all():
                raise self._error(f"a landmark of {name} is NaN or infinite")
        shapes = {
            f"the probability map of {name}": np.shape(each) for name, each in self.probabilities.items()
        }
        if isinstance(self.masks, LabelMasks):
            shapes["the label map"] = self.masks.labels.shape
        else:
            masks = {name: np.asarray(mask, bool) for name, mask in self.masks.items()}
            object.__setattr__(self, "masks", masks)
            shapes |= {f"the mask of {name}": mask.shape for name, mask in masks.items()}
        if self.ignored is not None:
            object.__setattr__(self, "ignored", np.asarray(self.ignored, bool))
            shapes["the mask of ignored voxels"] = np.shape(self.ignored)
        for what, shape in shapes.items():
            if shape != self.image.grid.shape:
                raise self._error(f"{what} has shape {shape}, but the image has {self.image.grid.shape}")

    @property
    def has_truth(self) -> bool:
        """Whether the case has landmarks or masks."""
        return bool(self.landmarks or self.masks)

    def _error(self, cause: str) -> InputError:
        return InputError(f"{f'case {self.id}'.strip()}: {cause}")


class LazyCase(NamedTuple):
    """What is known of a case before `load` has read it."""

    id: str
    patient: str
    load: Callable[[], Case]
    is_derived: bool = False  # its truth comes from other cases or from a model, and can check nothing


@dataclass(frozen=True)
class LazyCases(Sequence[Case]):
    """Cases that may be read anew each time that they are indexed. Iterate over them, and keep none.

    `unlabelled` holds the same study's cases without truth.
    """

    entries: Sequence[LazyCase]
    unlabelled: Sequence[Case] = ()

    @classmethod
    def of(cls, cases: Sequence[Case]) -> "LazyCases":
        """Give cases in memory the same interface."""

        def entry(case: Case) -> LazyCase:
            return LazyCase(case.id, case.patient, lambda: case)

        return cases if isinstance(cases, LazyCases) else cls([entry(case) for case in cases])

    @property
    def ids(self) -> list[str]:
        return [entry.id for entry in self.entries]

    @property
    def patients(self) -> list[str]:
        return [entry.patient for entry in self.entries]

    @property
    def is_real(self) -> Bools:
        return np.array([not entry.is_derived for entry in self.entries], bool)

    def subset(self, numbers: Iterable[int]) -> "LazyCases":
        return LazyCases([self.entries[number] for number in numbers], self.unlabelled)

    def __len__(self) -> int:
        return len(self.entries)

    @overload
    def __getitem__(self, index: int) -> Case: ...
    @overload
    def __getitem__(self, index: slice) -> "LazyCases": ...
    def __getitem__(self, index: int | slice) -> "Case | LazyCases":
        return (
            self.subset(range(len(self))[index]) if isinstance(index, slice) else self.entries[index].load()
        )

    def __iter__(self) -> Iterator[Case]:
        # The inherited one would take an IndexError inside a reader for the end of the cases.
        return (entry.load() for entry in self.entries)
