"""The `medmrf` command: its subcommands, and how each way of failing ends."""

import io
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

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


class _Command(TyperCommand):
    """Refuses an option that is given twice, where the parser would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = Counter(self.make_parser(ctx).parse_args(list(args))[2])
        for option, count in given.items():
            is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not option.multiple and not is_switch:
                names = " / ".join([*option.opts, *option.secondary_opts])
                raise InputError(f"{names} is given {count} times, but takes one value")
        return super().parse_args(ctx, args)


# Plain help, because loading Rich to draw it would double the time it takes.
app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in COMMANDS:
    app.command(cls=_Command)(_command)


@app.callback(invoke_without_command=True)
def _program(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Outline organs in medical images, and register images, on the CPU."""
    if version:
        print(f"medmrf {medmrf.__version__}")
        raise typer.Exit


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
