"""`medmrf register`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from medmrf.cli.conventions import say, working
from medmrf.cli.options import (
    command,
    output_option,
    overwrite_option,
    scheduler_option,
    series_option,
    smoothness_option,
    threads_option,
)
from medmrf.cli.outcomes import finish_batch
from medmrf.runtime.errors import InputError


@command()
@click.argument("fixed", type=Path)
@output_option
@click.argument("moving", type=Path, required=False)
@click.option("--kind", default="deformable", metavar="deformable|affine|rigid", help="How freely to move.")
@click.option("--metric", default="mind", metavar="NAME", help="mind, ncc, mi, nmi, sad or ssd.")
@click.option("--fixed-mask", type=Path, metavar="FILE", help="Match only inside this mask.")
@click.option("--moving-mask", type=Path, metavar="FILE", help="The same, on the moving image.")
@click.option(
    "--guide",
    multiple=True,
    metavar="points|labels",
    help="Let a table's points or label maps steer. Repeatable.",
)
@click.option("--start", type=Path, metavar="PATH", help="Start from earlier results, or from an ITK affine.")
@click.option("--align/--no-align", default=True, help="Find the rigid and affine alignment first.")
@smoothness_option
@click.option(
    "--penalty", default="robust", metavar="robust|quadratic", help="A robust penalty lets organs slide."
)
@click.option("--polish/--no-polish", default=True, help="Finish by gradient descent rather than by FastPD.")
@click.option(
    "--resolution-mm", type=float, metavar="MM", help="The voxel size to work at. [default: from the image]"
)
@click.option(
    "--field-spacing-mm", type=float, metavar="MM", help="Write the field and the maps on a grid this coarse."
)
@click.option(
    "--memory-gb", type=float, metavar="GB", help="Refuse a pair that needs more. [default: what is free]"
)
@series_option("--fixed-series")
@series_option("--moving-series")
@overwrite_option
@scheduler_option
@threads_option
def register(
    fixed: Path,
    moving: Path | None,
    out: Path,
    guide: Sequence[str],
    scheduler: str | None,
    threads: int | None,
    **given: Any,
) -> None:
    """Register a moving image to a fixed one, or each pair of a table.

    FIXED is the image that stays, or a table of pairs. Writes the displacement field, the warped image,
    Jacobian and uncertainty maps, a before-and-after picture and result.json into OUT, or into OUT/ID for a
    table.
    """
    with working(threads) as progress:
        from medmrf.batch.registering import register_files, register_table
        from medmrf.files.spreadsheets import is_table
        from medmrf.registration.options import RegistrationOptions

        shared = {"start": given.pop("start"), "overwrite": given.pop("overwrite"), "progress": progress}
        own = {
            name: given.pop(name) for name in ("fixed_mask", "moving_mask", "fixed_series", "moving_series")
        }
        options = RegistrationOptions(**given)
        if moving is not None:
            if scheduler:
                raise InputError("--scheduler shares out a table of pairs, not a single pair")
            if guide:
                raise InputError("--guide takes its files from a table's columns, such as fixed_points")
            record = register_files(fixed, moving, out, options, **own, **shared)
        elif not is_table(fixed):
            raise InputError(f"{fixed}: give a moving image too, or a table of pairs")
        elif any(own.values()):
            raise InputError("the masks and series of a table's pairs go in its columns, such as fixed_mask")
        else:
            records = register_table(fixed, out, options, guide=guide, scheduler=scheduler, **shared)
    if moving is None:
        finish_batch(records, out)
        return
    if record.status != "done":
        why = "were up to date" if record.status == "reused" else f"were kept, for {', '.join(record.edited)}"
        say(f"The results {why}; --overwrite registers again.")
    if record.needs_review:
        say(f"Needs review: {record.values['review_reasons']}")
    figures = (
        "similarity {similarity_before:.2f} to {similarity_after:.2f}, "
        "Jacobian {jacobian_min:.2f} to {jacobian_max:.2f}"
    )
    print(f"{figures.format_map(record.values)}: {out}")
