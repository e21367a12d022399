"""Images of several channels: one file a channel, or one file for all."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from medmrf.files.images.image_files import is_picture, read_image, stem_of
from medmrf.files.names import folded, path_in, safe_name
from medmrf.files.spreadsheets import Row
from medmrf.imaging.image import Image, LabelMap
from medmrf.runtime.errors import InputError, blaming

# As nnU-Net does, a channel that is called CT is taken for one. CTA and CECT are, and "contrast" is not.
MODALITIES = {
    "CT": re.compile(r"(?<![a-z])(n?ce|nc)?cta?(?![a-z])", re.IGNORECASE),
    "PT": re.compile(r"(?<![a-z])(pe?t|suv)(?![a-z])", re.IGNORECASE),
}


def named_paths(row: Row, prefix: str, folder: Path) -> dict[str, Path | None]:
    """Return the file in each of a row's PREFIX:NAME columns."""
    names = [column.removeprefix(prefix) for column in row if column.startswith(prefix)]
    if "" in names or len({folded(safe_name(name)) for name in names}) < len(names):
        raise InputError(
            f"{row.where}: each {prefix}NAME column needs its own name, whatever the letter case"
        )
    return {name: path_in(row, prefix + name, folder) for name in names}


def image_cells(row: Row, column: str, folder: Path) -> tuple[Path, dict[str, Path]]:
    """Return the file in `column`, or else the first of its COLUMN:NAME columns, and all of those."""
    image, cells = path_in(row, column, folder), named_paths(row, f"{column}:", folder)
    channels = {name: path for name, path in cells.items() if path}
    if image and channels:
        raise InputError(f"{row.where}: give either {column} or a {column}:NAME for each channel, not both")
    if not (first := image or next(iter(channels.values()), None)):
        raise InputError(
            f"{row.where}: the {'image' if column == 'image' else f'{column} image'} is not given"
        )
    if missing := [name for name in cells if channels and name not in channels]:
        raise InputError(
            f"{row.where}: case {row.get('id') or stem_of(first)} lacks the channel {missing[0]}"
        )
    return first, channels


def chosen_channel(names: Sequence[str], wanted: str, table: Path) -> int:
    """Find a channel by its number from 0, or by its name."""
    for number, name in [*((n, str(n)) for n in range(len(names))), *enumerate(names)]:
        if folded(name) == folded(wanted):
            return number
    listing = ", ".join(f"{number} ({name})" for number, name in enumerate(names))
    raise InputError(f"{table}: it has no channel {wanted}; --channel takes {listing}")


def read_channels(
    path: Path,
    files: Mapping[str, Path],
    names: Sequence[str] = (),
    series: str | None = None,
    spacing_mm: Sequence[float] | None = None,
) -> Image:
    """Read a channel from each of the `files`, or else all from `path`, whose channels take the `names`."""
    if files:
        images = {}
        for name, file in files.items():
            with blaming(f"the channel {name}"):
                images[name] = read_image(file, series=series, spacing_mm=spacing_mm)
        return _with_modalities(Image.from_channels(images), list(files))
    image = read_image(path, series=series, spacing_mm=spacing_mm, channels=True)
    # A scan of few values looks like labels, and a palette then gives its indices.
    if isinstance(image, LabelMap) and is_picture(path) and not image.channels:
        image = read_image(path, series=series, spacing_mm=spacing_mm)
    if not names or image.is_colour or (series and names[1:]):
        return image
    if len(names) != image.channel_count:
        raise InputError(f"{path}: it holds {image.channel_count} of the channels {', '.join(names)}")
    # Data sets call a lone channel anything, such as "image", so its name is no test of what it is.
    return _with_modalities(replace(image, channels=tuple(names) if names[1:] else ()), names)


def _with_modalities(image: Image, names: Sequence[str]) -> Image:
    named = (next((kind for kind, word in MODALITIES.items() if word.search(name)), "") for name in names)
    modalities = tuple(own or other for own, other in zip(image.modalities, named, strict=True))
    return replace(image, modalities=modalities)
