"""`medmrf train`."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from medmrf.cli.conventions import (
    print_json,
    print_table,
    working,
)
from medmrf.cli.options import (
    channel_option,
    command,
    geometry_option,
    json_option,
    names_option,
    replace_option,
    threads_option,
)
from medmrf.cli.outcomes import finish_scores, print_scores
from medmrf.runtime.errors import InputError

if TYPE_CHECKING:
    from medmrf.files.tables.training_sets import Findings


@command()
@click.argument("tables", metavar="CASES...", type=Path, nargs=-1, required=True)
@click.option(
    "--output", "-o", "out", type=Path, required=True, metavar="MODEL.medmrf", help="The model to write."
)
@names_option
@channel_option
@geometry_option
@click.option("--effort", metavar="quick|normal|thorough", help="How long to learn. [default: normal]")
@click.option(
    "--steps", type=click.IntRange(1), metavar="N", help="Learn for this many steps, whatever the effort."
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="The same seed gives the same model."
)
@click.option(
    "--open",
    "open_structures",
    multiple=True,
    metavar="NAME",
    help="These landmarks form a curve, not a contour. Repeatable.",
)
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="NAME=shape|free|points",
    help="Overrule a structure's kind. Repeatable.",
)
@click.option(
    "--appearance",
    metavar="NAME",
    help="network, daisy, sift4, sift8, regions, or given (a column). [default: network]",
)
@click.option("--learner", metavar="softmax|svm", help="How descriptors' weights are learnt.")
@click.option("--loss", metavar="contour|zero-one", help="The SVM's loss.")
@click.option("--svm-c", type=float, metavar="C", help="The SVM's C. [default: by cross-validation]")
@click.option("--graph", metavar="loopy|chains", help="Whether edges close contours and join organs.")
@click.option(
    "--folds", type=click.IntRange(2), metavar="K", help="Also print scores from K-fold cross-validation."
)
@click.option(
    "--from",
    "start_from",
    type=Path,
    metavar="MODEL",
    help="Start from this model's network, and learn for less long.",
)
@replace_option
@json_option
@threads_option
def train(
    tables: Sequence[Path],
    out: Path,
    open_structures: Sequence[str],
    kinds: Sequence[str],
    start_from: Path | None,
    as_json: bool,
    threads: int | None,
    **given: Any,
) -> None:
    """Learn a model from labelled images.

    CASES are case tables, or nnU-Net or Decathlon folders. The state is saved beside the model as it learns:
    run the same command again to resume.
    """
    curves = tuple(name.strip() for each in open_structures for name in each.split(","))
    reading = {
        name: given.pop(name) for name in ("names", "channel", "use_image_geometry", "folds", "overwrite")
    }
    given = {name: value for name, value in given.items() if value is not None} | {"kinds": _kinds(kinds)}
    found: dict[str, Any] = {}

    def announce(findings: "Findings") -> None:
        found.update(findings.as_dict())
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            _print_findings(found)

    def show_plan(plan: dict[str, str]) -> None:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            print_table(["plan", ""], plan.items())
            sys.stdout.flush()

    with working(threads) as progress:
        from medmrf.batch.training import earlier_model, train_files
        from medmrf.segmentation.options import TrainingOptions

        if start_from is not None:
            given["start_from"] = earlier_model(start_from, out)
        options = TrainingOptions(open_structures=curves, **given)
        model, scores = train_files(
            tables, out, options, **reading, progress=progress, on_findings=announce, on_plan=show_plan
        )
    if as_json:
        validated = scores.as_dict() if scores else {}
        print_json(
            {
                "model": str(out),
                "structures": list(model.structures),
                "found": found,
                "plan": model.plan,
                **validated,
            }
        )
    else:
        print(f"{out}: a {model.ndim}D model of {', '.join(model.structures)}")
        if used := model.plan.get("unlabelled scans"):
            print(f"Rows without truth that it learnt from: {used}")
        if scores:
            print_scores(scores)
    if scores:
        finish_scores(scores)


def _kinds(typed: Iterable[str]) -> dict[str, str]:
    kinds: dict[str, str] = {}
    for entry in (entry for each in typed for entry in each.split(",")):
        name, _, kind = map(str.strip, entry.rpartition("="))
        if not name or kinds.setdefault(name, kind.lower()) != kind.lower():
            raise InputError(f"--kind {entry}: give each structure one kind, as in tumour=free")
    return kinds


def _print_findings(found: dict[str, Any]) -> None:
    channels = f", with the channels {', '.join(found['channels'])}" if found["channels"] else ""
    others = f", and {found['unlabelled']} without truth" if found["unlabelled"] else ""
    print(f"Found {found['cases']} labelled cases in {found['ndim']}D{channels}{others}")
    rows = [
        [
            name,
            f"{each['cases']} of {each['labelled']}",
            f"{size:.{1 if size >= 1 else 3}f} {found['unit']}" if (size := each["median_size"]) else "",
            each["landmarks"] or "",
        ]
        for name, each in found["structures"].items()
    ]
    width = 4 if any(row[3] for row in rows) else 3
    print_table(["structure", "in cases", "median size", "landmarks"][:width], [row[:width] for row in rows])
    for note in found["notes"]:
        print(f"Note: {note}")
    gigabytes = found["memory_bytes"] / 1e9
    print(f"Training needs about {gigabytes:.1f} GB of memory, and takes more if it is free", flush=True)
