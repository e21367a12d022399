"""Which pins each case of a run gets."""

from collections.abc import Collection, Sequence
from pathlib import Path

from medmrf.files.annotations.points import Pins, read_pins
from medmrf.files.names import case_folder
from medmrf.runtime.errors import InputError


def pins_by_case(
    files: Sequence[Path], unpin: Collection[str], ids: Sequence[str], out: Path
) -> dict[str, Pins]:
    """Join the files' pins. A case that is to lose its pins gets empty ones, and any other is left out."""
    known = set(ids)
    if unknown := set(unpin) - known:
        raise InputError(f"--unpin {unknown.pop()}: this run has no such case")
    joined: dict[str, dict] = {name: {} for name in unpin}
    for path in files:
        for name, pins in read_pins(path).rows.items():
            if not name and len(ids) > 1:
                raise InputError(f"{path}: with several cases, the pins need an id column")
            if name and name not in known and not case_folder(out, name).is_dir():
                raise InputError(f"{path}: it pins landmarks of {name}, but there is no such case")
            if (name := name or ids[0]) in unpin:
                continue
            for (structure, index), position in pins.items():
                if joined.setdefault(name, {}).setdefault((structure, index), position) != position:
                    raise InputError(f"{path}: another file pins {structure} {index} of {name} elsewhere")
            joined.setdefault(name, {})
    return {name: Pins({name: pins} if pins else {}) for name, pins in joined.items()}
