"""Which images a result was made from, kept as digests: they tell cases apart, and name nobody."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from medmrf.files.writing.provenance import digest_of, digest_of_values, files_read, first_dicom_header
from medmrf.runtime.errors import InputError
from medmrf.runtime.threads import map_in_threads


def contents_of(paths: Sequence[Path]) -> list[list[str]]:
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder")
    return list(map_in_threads(lambda path: list(map(digest_of, files_read(path))), paths))


@dataclass(frozen=True)
class Origin:
    """The images of one case, with the `series` chosen in them and the `patient` that its table names."""

    images: tuple[Path, ...]
    series: tuple[str | None, ...] = ()
    patient: str = ""

    def places(self, out: Path) -> list[str]:
        """Where the images lie: on this disk, and as seen from `out`, for a study that moves as a whole."""
        real = [os.path.realpath(image) for image in self.images]
        ways = [real]
        with suppress(ValueError):  # Windows has no way from one drive to another.
            ways.append([os.path.relpath(image, os.path.realpath(out)) for image in real])
        # Two links to one file are two cases, if their names differ.
        links = [image.name for image in self.images if os.path.isfile(image)]  # noqa: PTH113
        return [digest_of_values(way, links, list(filter(None, self.series))) for way in ways]

    def described(self, out: Path, contents: Sequence[Sequence[str]]) -> dict[str, Any]:
        return {"places": self.places(out), "contents": _each(contents), "who": self._who()}

    def is_other_than(self, stored: Mapping[str, Any], out: Path) -> bool:
        """Tell whether a record's result is of another case. An image that changed in its place is not."""
        try:
            if not (earlier := stored.get("origin") or _of_first_release(stored, out)):
                return False
            is_same_person = all(
                a == b or not (a and b) for a, b in zip(earlier["who"], self._who(), strict=True)
            )
            if is_same_person and set(earlier["places"]) & set(self.places(out)):
                return False
            return not set(_each(contents_of(self.images))) >= set(earlier["contents"])
        except (OSError, InputError):  # An image that cannot be read replaces nothing.
            return False

    def _who(self) -> list[str]:
        """A patient's ID is short enough to guess from its digest, and a study's UID is not."""
        headers = filter(None, (first_dicom_header(image, ["StudyInstanceUID"]) for image in self.images))
        studies = [str(header.get("StudyInstanceUID", "")) for header in headers]
        return [self.patient, digest_of_values(studies) if any(studies) else ""]


def stored_places(stored: Mapping[str, Any], out: Path) -> list[str]:
    if "origin" in stored:
        return list(stored["origin"]["places"])
    return _named_in(stored).places(out) if "source" in stored else []


def digest_of_image(path: Path) -> str:
    """Return what stands for an image among a record's `contents`."""
    return _each(contents_of([path]))[0]


def _each(contents: Sequence[Sequence[str]]) -> list[str]:
    return [digest_of_values(sorted(digests)) for digests in contents]


def _named_in(stored: Mapping[str, Any]) -> Origin:
    """Records of release 0.1.0 have only their images' absolute paths, in `source`."""
    if stored["kind"] == "register":
        return Origin(tuple(map(Path, stored["source"].split(" to ")[::-1])))
    image, *series = re.split(r" \(series (.*)\)$", stored["source"])
    return Origin((Path(image),), tuple(series))


def _of_first_release(stored: Mapping[str, Any], out: Path) -> dict[str, Any]:
    origin = _named_in(stored)
    return origin.described(out, contents_of(origin.images))
