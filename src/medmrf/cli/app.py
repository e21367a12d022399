"""The `medmrf` command: its subcommands, and how each way of failing ends."""

import io
import sys
from collections.abc import Sequence

import click

import medmrf
from medmrf.batch.running.failures import explain
from medmrf.cli import (
    demo,
    evaluate,
    info,
    motion,
    register,
    report,
    review,
    segment,
    solve,
    template,
    train,
    warp,
)
from medmrf.cli.conventions import EXIT_BAD_INPUT, say
from medmrf.runtime.errors import InputError
from medmrf.runtime.process import tune_process

COMMANDS = (
    demo.demo,
    train.train,
    segment.segment,
    evaluate.evaluate,
    register.register,
    warp.warp,
    template.template,
    motion.motion,
    report.report,
    review.review,
    solve.solve,
    info.info,
)


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """Keep the order of a study, not of the alphabet."""
        return list(self.commands)


@click.group(
    cls=_Program,
    commands=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(medmrf.__version__, message="medmrf %(version)s", help="Print the version.")
def app() -> None:
    """Outline organs in medical images, and register images, on the CPU."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: 0 when done, 1 if cases failed, 2 for bad input, 130 on Ctrl-C."""
    tune_process()
    # A Windows console or pipe may know few letters. An escape for the others beats a crash after the work.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="medmrf")
    except (InputError, OSError, MemoryError) as error:
        say(f"medmrf: {explain(error)}")
        sys.exit(EXIT_BAD_INPUT)
