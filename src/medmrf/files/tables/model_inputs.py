"""Matching cases to the channels that a model takes, from names and headers alone."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from medmrf.files.images.image_files import is_picture, open_image, read_grid, stem_of
from medmrf.files.images.stored import Request, numbered
from medmrf.files.names import folded
from medmrf.files.tables.case_files import CaseFiles
from medmrf.files.tables.datasets import by_case, case_of_channels, channel_names_beside
from medmrf.imaging.image import COLOURS, Grid
from medmrf.runtime.errors import InputError


def cases_of_files(images: Sequence[Path], wanted: Sequence[str]) -> list[CaseFiles]:
    """Join nnU-Net's NAME_0000, NAME_0001 and so on into cases, and name a Decathlon file's volumes.

    The numbers count the channels of the data set that the files lie in, or else those of the model.
    """
    cases, joined = [], set()
    for folder in dict.fromkeys(image.parent for image in images):
        own, listed = [image for image in images if image.parent == folder], channel_names_beside(folder)
        for name, files in by_case(own).items():
            # Without a first channel, the numbers are those of patients.
            if 0 in files and (listed or wanted):
                cases.append(case_of_channels(name, files, listed or wanted))
                joined |= set(files.values())
        cases += [
            CaseFiles(stem_of(one), one, channel_names=tuple(listed)) for one in own if one not in joined
        ]
    return cases


def with_channels(case: CaseFiles, wanted: Sequence[str]) -> CaseFiles:
    """Return the case with the model's spelling of its channels. `wanted` is empty for a single one.

    A file that cannot be read passes, and fails its own case when its turn comes.
    """
    with case.named_in_errors():
        own = list(case.channels or (() if case.series else case.channel_names)) or _in_header(case, wanted)
        # Only its pixels tell whether a picture is in colour.
        if (tuple(wanted) == COLOURS and not case.channels) or (not wanted and _is_single(case, own)):
            return case
        spelt = {folded(name): name for name in wanted}
        names = [spelt.get(folded(name), name) for name in own]
        takes = f"the model takes {', '.join(wanted)}" if wanted else "choose the model's one with --channel"
        if names == list(numbered(len(wanted))) != list(wanted):
            raise InputError(
                f"{case.image}: its volumes have no names; {takes}; name them with --channel A,B"
            )
        if missing := [name for name in wanted if name not in names]:
            raise InputError(f"the channel {missing[0]} is missing; {takes}")
        if extra := [name for name in names if name not in wanted]:
            raise InputError(f"the channel {extra[-1]} is extra; {takes}")
        if not case.channels:
            return replace(case, channel_names=tuple(names))
        files = dict(zip(names, case.channels.values(), strict=True))
        case = replace(case, image=files[wanted[0]], channels={name: files[name] for name in wanted})
    check_channel_files(case)
    return case


def check_channel_files(case: CaseFiles) -> None:
    """Refuse a channel whose file is missing, or lies on another grid than the first."""
    grids: dict[str, Grid] = {}
    with case.named_in_errors():
        for name, file in case.channels.items():
            if not file.exists():
                raise InputError(f"the channel {name} is missing: there is no {file}")
            with suppress(InputError):
                grids[name] = read_grid(file, series=case.series)
        for name, grid in grids.items():
            if not grids[first := next(iter(grids))].matches(grid):
                raise InputError(f"the channel {name} lies on another grid than the channel {first}")


def _is_single(case: CaseFiles, own: Sequence[str]) -> bool:
    return len(own) <= 1 or (not case.channels and is_picture(case.image))


def _in_header(case: CaseFiles, wanted: Sequence[str]) -> list[str]:
    """Without channels to look for, no header is read: a 4D file is then told to choose a series."""
    if not wanted or tuple(wanted) == COLOURS:
        return []
    try:
        stored = open_image(case.image, Request(series=case.series))
    except InputError:
        return list(wanted)
    return list(stored.channels or numbered(stored.count))
