"""`medmrf evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from medmrf.cli.conventions import AsJson, Channel, Names, Threads, UseImageGeometry, call_twin, print_json
from medmrf.cli.outcomes import finish_scores, print_case_scores, print_scores


def evaluate(
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The results of `segment` or `register`.")],
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="The cases or pairs, with their truth.")],
    by_case: Annotated[bool, typer.Option("--by-case", help="Print each case's scores too.")] = False,
    as_json: AsJson = False,
    names: Names = None,
    channel: Channel = None,
    use_image_geometry: UseImageGeometry = False,
    threads: Threads = None,
) -> None:
    """Score results against the truth.

    A missing or failed case gets the worst scores, and stays in the means. The scores are kept in
    OUT/scores.csv, and `medmrf report` shows them.
    """
    reading = {"names": names, "channel": channel, "use_image_geometry": use_image_geometry}
    scores = call_twin("evaluate_files", threads, out=out, table=table, **reading)
    if as_json:
        print_json(scores.as_dict())
    else:
        if by_case:
            print_case_scores(scores)
        print_scores(scores)
    finish_scores(scores)
