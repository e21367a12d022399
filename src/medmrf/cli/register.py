"""`medmrf register`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from medmrf.cli.conventions import Overwrite, Scheduler, Series, Threads, say, working
from medmrf.cli.outcomes import finish_batch
from medmrf.runtime.errors import InputError


def register(
    fixed: Annotated[
        Path, typer.Argument(metavar="FIXED", help="The image that stays, or a table of pairs.")
    ],
    out: Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")],
    moving: Annotated[
        Path | None, typer.Argument(metavar="[MOVING]", help="The image to move onto it.")
    ] = None,
    kind: Annotated[
        str, typer.Option(metavar="deformable|affine|rigid", help="How freely to move.")
    ] = "deformable",
    metric: Annotated[str, typer.Option(metavar="NAME", help="mind, ncc, mi, nmi, sad or ssd.")] = "mind",
    fixed_mask: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Match only inside this mask.")
    ] = None,
    moving_mask: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The same, on the moving image.")
    ] = None,
    guide: Annotated[
        list[str] | None,
        typer.Option(metavar="points|labels", help="Let a table's points or label maps steer. Repeatable."),
    ] = None,
    start: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Start from earlier results, or from an ITK affine.")
    ] = None,
    align: Annotated[bool, typer.Option(help="Find the rigid and affine alignment first.")] = True,
    smoothness: Annotated[float, typer.Option(help="Multiplies the cost of deforming.")] = 1.0,
    penalty: Annotated[
        str, typer.Option(metavar="robust|quadratic", help="A robust penalty lets organs slide.")
    ] = "robust",
    polish: Annotated[bool, typer.Option(help="Finish by gradient descent rather than by FastPD.")] = True,
    resolution_mm: Annotated[
        float | None, typer.Option(metavar="MM", help="The voxel size to work at. [default: from the image]")
    ] = None,
    field_spacing_mm: Annotated[
        float | None, typer.Option(metavar="MM", help="Write the field and the maps on a grid this coarse.")
    ] = None,
    memory_gb: Annotated[
        float | None,
        typer.Option(metavar="GB", help="Refuse a pair that needs more. [default: what is free]"),
    ] = None,
    fixed_series: Series = None,
    moving_series: Series = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    threads: Threads = None,
) -> None:
    """Register a moving image to a fixed one, or each pair of a table.

    Writes the displacement field, the warped image, Jacobian and uncertainty maps, a before-and-after
    picture and result.json into OUT, or into OUT/ID for a table.
    """
    with working(threads) as progress:
        from medmrf.batch.registering import register_files, register_table
        from medmrf.files.spreadsheets import is_table
        from medmrf.registration.options import RegistrationOptions

        options = RegistrationOptions(
            kind, metric, align, smoothness, penalty, polish, resolution_mm, field_spacing_mm, memory_gb
        )
        shared: dict[str, Any] = {"start": start, "overwrite": overwrite, "progress": progress}
        own: dict[str, Any] = {
            "fixed_mask": fixed_mask,
            "moving_mask": moving_mask,
            "fixed_series": fixed_series,
            "moving_series": moving_series,
        }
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
            records = register_table(fixed, out, options, guide=guide or (), scheduler=scheduler, **shared)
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
