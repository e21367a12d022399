"""Finding a finished case's inputs again, for whoever opens it later.

A record holds paths as the user typed them, and not the folder that they were typed in. So they are tried
from the current folder, and from each folder above the results, until the content fits.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from medmrf.batch.results.origins import digest_of_image
from medmrf.batch.results.rows import paths_in, rebuilt
from medmrf.files.writing.provenance import read_record
from medmrf.runtime.errors import InputError

IMAGE_FIELDS = ("image", "fixed", "moving")


def read_recipe(folder: Path) -> dict[str, Any]:
    """Return what made the result in a folder, with paths that hold from here.

    Of an outline, these are the fields of its `case` and its `settings`. Of a registration, they are those
    of its `pair` and its `options`, and its `start`.
    """
    stored = read_record(folder)
    if not stored.get("recipe"):
        raise InputError(f"{folder}: it does not say what it was made from; run its command again")
    wanted, problem = (
        set(stored["origin"]["contents"]),
        "is not there; start from the folder where it was run",
    )
    for base in bases_of(folder):
        recipe = rebuilt(stored["recipe"], base)
        missing = set(wanted)
        for image in _images(recipe):
            with suppress(OSError, InputError):
                missing.discard(digest_of_image(image))
                problem = "has changed since this result was made"
        if not missing:
            return dict(recipe)
    raise InputError(f"{stored['source']}: the image {problem}")


def bases_of(folder: Path) -> list[Path]:
    """Return the folders in which the paths of a result's record may have been typed."""
    return list(dict.fromkeys([Path(), *folder.absolute().parents, folder, *folder.resolve().parents]))


def _images(recipe: dict[str, Any]) -> list[Path]:
    row = recipe.get("case") or recipe["pair"]
    return list(paths_in([row.get(name) for name in IMAGE_FIELDS]))
