"""From the transforms that a user lists, ours and other programs', to one map."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from medmrf.files.stored.transforms import files_of_transform, folder_of, load_transform
from medmrf.files.transforms.frames import itk_frame, reversed_frame
from medmrf.files.writing.provenance import read_record
from medmrf.imaging.image import Grid
from medmrf.registration.chains import (
    Space,
    Step,
    check_joins,
    exact_joins,
    joined,
    linear_map,
    overlap,
    shown,
)
from medmrf.runtime.errors import InputError

INVERSE = "inverse:"
# ANTs numbers its stages, and its own command lists them last first.
ANTS_STAGE = re.compile(r"(.*)(\d)(?:GenericAffine\.mat|Warp\.nii(?:\.gz)?)")


@dataclass(frozen=True)
class Chain:
    """Steps in the order that the input passes them, their `files`, and the registered images' `digests`."""

    steps: Sequence[Step]
    files: Sequence[Path]
    digests: Sequence[str]
    source_grid: Grid | None
    target_grid: Grid | None

    @property
    def ndim(self) -> int:
        return (self.source_grid or self.steps[0]).ndim

    def with_ends(self, source: Grid | None, target: Grid | None) -> "Chain":
        """Put other grids in the worlds where the chain starts and ends."""
        first, last = self.steps[0], self.steps[-1]
        for given, step, own in (source, first, first.source), (target, last, last.target):
            if (
                given
                and own.grid
                and not step.is_foreign
                and not (given.has_spacing == own.grid.has_spacing and overlap(given, own.grid))
            ):
                raise InputError(
                    f"the image given lies in {shown(given)}, but {step.name} there in {shown(own.grid)}"
                )
        return replace(self, source_grid=source or self.source_grid, target_grid=target or self.target_grid)

    def between(self, source: Grid | None, target: Grid | None) -> Step:
        """Return the whole map between the worlds of two images. Foreign steps work in ITK's world."""
        steps = []
        for number, step in enumerate(self.steps):
            before, after = self.steps[:number][-1:], self.steps[number + 1 :][:1]
            enters = (before[0].target.grid if not before[0].is_foreign else None) if before else source
            leaves = (after[0].source.grid if not after[0].is_foreign else None) if after else target
            steps += [*_into_itk(enters, step), step, *(s.reversed() for s in _into_itk(leaves, step))]
        return joined(steps)


def read_chain(transforms: Sequence[str | Path], to_fixed: bool) -> Chain:
    """Read the transforms, and check that each starts where the last one ends."""
    if not transforms:
        raise InputError("there is no transform")
    steps: list[Step] = []
    files: list[Path] = []
    digests: list[str] = []
    for given in _in_stage_order(list(map(str, transforms)), to_fixed):
        is_inverse = given.lower().startswith(INVERSE) and not Path(given).exists()
        path = Path(given[len(INVERSE) :] if is_inverse else given)
        if (folder := folder_of(path)) is not None:
            images = read_record(folder).get("origin", {}).get("contents", ())
            step = _own_step(given, path, images)
            shared_files, shared_digests = _shared_images(folder)
            files += [*files_of_transform(path), *shared_files]
            digests += [*images, *shared_digests]
        else:
            step, read = _foreign_step(given, path)
            files += read
        steps.append(step if to_fixed != is_inverse else step.reversed())
    # The list that took an image to the fixed world also serves to take one back.
    if not to_fixed and exact_joins(steps[::-1]) > exact_joins(steps):
        steps.reverse()
    check_joins(steps)
    return Chain(steps, files, digests, steps[0].source.grid, steps[-1].target.grid)


def _shared_images(folder: Path) -> tuple[list[Path], list[str]]:
    """The transforms of a template, or of a series' frames, have their images in the folders above."""
    above = folder.resolve().parent
    if template := read_record(above).get("template"):
        return [above / template], []
    if (series := read_record(above.parent)).get("kind") == "motion":
        return [above.parent / "mean.nii.gz"], series["origin"]["contents"]
    return [], []


def _own_step(name: str, path: Path, images: Sequence[str]) -> Step:
    step = Step.to_fixed(name, load_transform(path))
    # The fixed image's channels come first, and then as many of the moving one's.
    fixed, moving = (images[0], images[len(images) // 2]) if images else ("", "")
    return replace(step, source=Space(step.source.grid, moving), target=Space(step.target.grid, fixed))


def _foreign_step(name: str, path: Path) -> tuple[Step, list[Path]]:
    from medmrf.files.transforms.itk import read_foreign

    foreign = read_foreign(path)
    step = joined([Step.to_fixed(name, part) for part in reversed(foreign.parts)])
    return replace(step, source=Space(), target=Space(foreign.fixed_grid), is_foreign=True), foreign.files


def _in_stage_order(names: list[str], to_fixed: bool) -> list[str]:
    stages = {name: found for name in names if (found := ANTS_STAGE.fullmatch(name))}
    if len(stages) < len(names) or len({found[1] for found in stages.values()}) > 1:
        return names
    is_backwards = to_fixed == names[0].lower().startswith(INVERSE)
    return sorted(names, key=lambda name: stages[name][2], reverse=is_backwards)


def _into_itk(grid: Grid | None, step: Step) -> list[Step]:
    if grid is None or not step.is_foreign:
        return []
    if grid.ndim != step.ndim and len(itk_frame(grid)) - 1 != step.ndim:
        raise InputError(
            f"{step.name}: the transform is {step.ndim}D, but meets an image that is {grid.ndim}D"
        )
    frame = itk_frame(grid, step.ndim)
    return [Step(step.name, step.ndim, linear_map(frame), linear_map(reversed_frame(frame)))] * (
        grid.ndim == 2
    )
