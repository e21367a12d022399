"""A cohort's template, with the maps of where its structures lie."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from medmrf.cohort.codes import Codebook
from medmrf.cohort.groupwise import GroupwiseSettings, in_memory, register_groupwise
from medmrf.cohort.survey import surveyed
from medmrf.imaging.case import Case
from medmrf.imaging.image import Grid, Image, LabelMap
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.transform import Transform
from medmrf.runtime.arrays import Ints
from medmrf.runtime.progress import Progress, unwatched

LEAST_JACOBIAN = 1e-6  # keeps the logarithm finite


@dataclass(frozen=True, eq=False)
class Template:
    """The mean of a cohort, in its mean shape and pose.

    Attributes
    ----------
    image : Image
        The sharpened mean.
    transforms : tuple of Transform
        One a case, with the template as the fixed image.
    probabilities : mapping of str to Image
        For each structure, the share of the cases that label it and have it at each voxel.
    left_out : dict of int to str
        The numbers of the outlying cases, each with the reason. They have transforms too.
    """

    image: Image
    transforms: tuple[Transform, ...]
    probabilities: Mapping[str, Image]
    left_out: dict[int, str]


def build_template(
    cases: Sequence[Case | Image],
    options: RegistrationOptions = RegistrationOptions(),
    *,
    settings: GroupwiseSettings = GroupwiseSettings(),
    progress: Progress = unwatched,
) -> Template:
    """Find a cohort's unbiased mean image, in memory. `template_files` does so for cohorts of any size.

    Parameters
    ----------
    cases : sequence of Case or Image
        Two or more, of one anatomy and modality. Their order changes nothing.
    options : RegistrationOptions, optional
        How to register them.
    settings : medmrf.cohort.groupwise.GroupwiseSettings, optional
        The rounds and other numbers, for experiments. They may change between releases.
    progress : callable, optional
        Gets a task's name, the steps done and the steps in all.

    Returns
    -------
    Template

    References
    ----------
    Joshi, Davis, Jomier and Gerig, "Unbiased diffeomorphic atlas construction for computational anatomy",
    NeuroImage 23, 2004.

    Examples
    --------
    >>> template = medmrf.build_template([medmrf.chest_phantom(seed, size=64) for seed in range(3)])
    >>> template.image.grid.shape, float(template.probabilities["heart"].voxels.max())
    ((64, 64), 1.0)
    """
    labelled = [each if isinstance(each, Case) else Case(each) for each in cases]
    images = [case.image for case in labelled]
    summaries = surveyed(images, [f"case {case.id or number}" for number, case in enumerate(labelled, 1)])
    found = register_groupwise(images.__getitem__, summaries, in_memory(images, progress), options, settings)
    transforms = tuple(map(found.transform, range(len(images))))
    members = ((labelled[number], transforms[number]) for number in found.members)
    return Template(found.template, transforms, Probabilities(members, found.template.grid), found.left_out)


class Probabilities(Mapping[str, Image]):
    """Each structure's map is made when asked for, from counts that take half the memory."""

    def __init__(self, members: Iterable[tuple[Case, Transform]], grid: Grid) -> None:
        self._grid, self._counts, self._cases = grid, dict[str, Ints](), dict[str, int]()
        for case, transform in members:
            if not case.masks:
                continue
            codebook, own = Codebook(), case.image.grid
            codes = transform.to_fixed(LabelMap(codebook.encoded(case.masks, own.shape), own)).voxels
            for name, mask in codebook.decoded(codes, list(case.masks)).items():
                self._counts.setdefault(name, np.zeros(grid.shape, np.uint16))[mask] += 1
                self._cases[name] = self._cases.get(name, 0) + 1

    def __getitem__(self, name: str) -> Image:
        return Image(self._counts[name] / np.float32(self._cases[name]), self._grid)

    def __iter__(self) -> Iterator[str]:
        return iter(self._counts)

    def __len__(self) -> int:
        return len(self._counts)


def log_jacobian(transform: Transform) -> Image:
    """Return the natural logarithm of how much larger the case is than the template, at each voxel."""
    jacobian = transform.jacobian()
    return jacobian.with_voxels(np.log(np.maximum(jacobian.voxels, np.float32(LEAST_JACOBIAN))))
