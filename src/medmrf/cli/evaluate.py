"""`medmrf evaluate`."""

from pathlib import Path
from typing import Any

import click

from medmrf.cli.conventions import call_twin, print_json
from medmrf.cli.options import (
    channel_option,
    command,
    geometry_option,
    json_option,
    names_option,
    threads_option,
)
from medmrf.cli.outcomes import finish_scores, print_case_scores, print_scores


@command()
@click.argument("out", type=Path)
@click.argument("table", type=Path)
@click.option("--by-case", is_flag=True, help="Print each case's scores too.")
@json_option
@names_option
@channel_option
@geometry_option
@threads_option
def evaluate(by_case: bool, as_json: bool, **given: Any) -> None:
    """Score results against the truth.

    OUT holds the results of `segment` or `register`, and TABLE the cases or pairs with their truth. A missing
    or failed case gets the worst scores, and stays in the means. The scores are kept in OUT/scores.csv, and
    `medmrf report` shows them.
    """
    scores = call_twin("evaluate_files", **given)
    if as_json:
        print_json(scores.as_dict())
    else:
        if by_case:
            print_case_scores(scores)
        print_scores(scores)
    finish_scores(scores)
