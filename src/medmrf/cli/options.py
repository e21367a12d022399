"""What declares a command, and the options that several of them have."""

from collections import Counter
from functools import partial
from pathlib import Path

import click

from medmrf.runtime.errors import InputError

EXIT_INTERRUPTED = 130


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse an option that is given twice, where the parser would keep only the last."""
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not option.multiple and not is_switch:
                names = " / ".join([*option.opts, *option.secondary_opts])
                raise InputError(f"{names} is given {count} times, but takes one value")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(EXIT_INTERRUPTED)


command = partial(click.command, cls=_Command)
output_option = click.option(
    "--output", "-o", "out", type=Path, required=True, help="The folder for the results."
)
threads_option = click.option(
    "--threads",
    type=click.IntRange(1),
    metavar="N",
    help="Use at most N threads. [default: the cores granted]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Redo finished cases, and replace edited files. Never an input."
)
replace_option = click.option(
    "--overwrite", is_flag=True, help="Replace files that medmrf did not write, or that you edited."
)
names_option = click.option(
    "--names", metavar="1=rv,2=myo", help="Name the values, or #ff0000 colours, of the label maps."
)
channel_option = click.option(
    "--channel", metavar="NAME", help="Use this channel alone. A list, as in T1,T2, names a 4D file's."
)
geometry_option = click.option(
    "--use-image-geometry",
    is_flag=True,
    help="Lay truth whose header is wrong on its image, voxel for voxel.",
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run the cases on this Dask scheduler's workers."
)
smoothness_option = click.option(
    "--smoothness", type=float, default=1.0, help="Multiplies the cost of deforming."
)
series_option = partial(
    click.option, metavar="NAME", help="The series of a DICOM folder, or volume of a 4D file."
)
