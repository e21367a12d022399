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

IMAGE_FIELDS = ("image", "channels", "fixed", "moving", "fixed_channels", "moving_channels")


def read_recipe(folder: Path) -> dict[str, Any]:
    """Return what made the result in a folder, with paths that hold from here.

    Of an outline, these are the fields of its `case` and its `settings`. Of a registration, they are those
    of its `pair` and its `options`, and its `start`.
    """
    stored = read_record(folder)
    if not stored.get("recipe"):
        raise InputError(f"{folder}: it does not say what it was made from; run its command again")
    wanted, changed = set(stored["origin"]["contents"]), None
    for base in bases_of(folder):
        recipe, found = rebuilt(stored["recipe"], base), {}
        for image in _images(recipe):
            with suppress(OSError, InputError):
                found[image] = digest_of_image(image)
        if wanted <= set(found.values()):
            return dict(recipe)
        if found and changed is None:
            changed = next((image for image in _images(recipe) if found.get(image) not in wanted), None)
    if changed is not None and changed.exists():
        raise InputError(f"{changed}: the image has changed since this result was made")
    raise InputError(
        f"{changed or stored['source']}: the image is not there; start from the folder where it was run"
    )


def bases_of(folder: Path) -> list[Path]:
    """Return the folders in which the paths of a result's record may have been typed."""
    return list(dict.fromkeys([Path(), *folder.absolute().parents, folder, *folder.resolve().parents]))


def _images(recipe: dict[str, Any]) -> list[Path]:
    row = recipe.get("case") or recipe["pair"]
    return list(paths_in([row.get(name) for name in IMAGE_FIELDS]))
