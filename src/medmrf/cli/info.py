"""`medmrf info`."""

from pathlib import Path
from typing import Annotated

import typer

from medmrf.cli.conventions import AsJson, print_json, print_table


def info(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="An image, a DICOM folder, landmarks or a model.")
    ],
    series: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Which DICOM series, or which channel or time point, from 1."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show how a file is read: an image's size, geometry, channels and values; landmarks; a model's plan."""
    from medmrf.files.describing import describe
    from medmrf.files.images.image_files import chosen_by

    with chosen_by("--series"):
        facts = describe(file, series=series)
    if as_json:
        print_json(facts)
    else:
        first, *rest = [(name, _shown(value)) for name, value in facts.items()]
        print_table(first, rest)


def _shown(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} ({count})" for name, count in value.items())
    if isinstance(value, list):
        return " ".join(map(_shown, value))
    return "unknown" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)
