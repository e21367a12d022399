"""`medmrf info`."""

from pathlib import Path

import click

from medmrf.cli.conventions import print_json, print_table
from medmrf.cli.options import command, json_option


@command()
@click.argument("file", type=Path)
@click.option("--series", metavar="NAME", help="Which DICOM series, or which channel or time point, from 1.")
@json_option
def info(file: Path, series: str | None, as_json: bool) -> None:
    """Show how a file is read: an image's size, geometry, channels and values; landmarks; a model's plan.

    FILE is an image, a DICOM folder, landmarks or a model.
    """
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
