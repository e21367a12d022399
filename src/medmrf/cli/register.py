"""`medmrf register`."""

from pathlib import Path
from typing import Annotated

import typer

from medmrf.cli.conventions import Overwrite, Scheduler, Threads, say, working
from medmrf.cli.outcomes import finish_batch
from medmrf.runtime.errors import InputError

Series = typer.Option(metavar="NAME", help="The series of a DICOM folder, or volume of a 4D file.")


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
    fixed_series: Annotated[str | None, Series] = None,
    moving_series: Annotated[str | None, Series] = None,
    overwrite: Overwrite = False,
    scheduler: Scheduler = None,
    threads: Threads = None,
) -> None:
    """Register a moving image to a fixed one, or each pair of a table.

    Writes the displacement field, the warped image, Jacobian and uncertainty maps, a before-and-after
    picture and result.json into OUT, or into OUT/ID for a table.
    """
    with working(threads) as progress:
        from medmrf.files.stored.transforms import read_start
        from medmrf.files.tables.pairs import PairFiles
        from medmrf.files.tables.spreadsheets import is_table
        from medmrf.registration.options import RegistrationOptions

        options = RegistrationOptions(
            kind, metric, align, smoothness, penalty, polish, resolution_mm, field_spacing_mm, memory_gb
        )
        first = read_start(start) if start else None
        if moving is None:
            from medmrf.batch.pairs import register_table
            from medmrf.registration.transform import Transform

            if not is_table(fixed):
                raise InputError(f"{fixed}: give a moving image too, or a table of pairs")
            if fixed_mask or moving_mask or fixed_series or moving_series:
                raise InputError(
                    "the masks and series of a table's pairs go in its columns, such as fixed_mask"
                )
            if isinstance(first, Transform):
                raise InputError(
                    f"{start}: a table of pairs can start only from an affine, such as its affine.tfm"
                )
            records = register_table(
                fixed, out, options, start=first, overwrite=overwrite, scheduler=scheduler, progress=progress
            )
        else:
            from medmrf.batch.lone_pair import register_files

            if scheduler:
                raise InputError("--scheduler shares out a table of pairs, not a single pair")
            pair = PairFiles(
                "",
                fixed,
                moving,
                fixed_mask,
                moving_mask,
                fixed_series=fixed_series,
                moving_series=moving_series,
            )
            result = register_files(pair, out, options, start=first, overwrite=overwrite, progress=progress)
    if moving is None:
        finish_batch(records, out)
        return
    for reason in result["review_reasons"]:
        say(f"Needs review: {reason}")
    similarity, jacobian = result["similarity"], result["jacobian"]
    print(
        f"similarity {similarity['before']:.2f} to {similarity['after']:.2f}, "
        f"Jacobian {jacobian['min']:.2f} to {jacobian['max']:.2f}: {out}"
    )
