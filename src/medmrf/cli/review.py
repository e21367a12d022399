"""`medmrf review`."""

from contextlib import suppress
from pathlib import Path

import click

from medmrf.cli.conventions import say
from medmrf.cli.options import command


@command()
@click.argument("out", type=Path)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="Listen on this port. [default: any that is free]",
    show_default=False,
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
def review(out: Path, port: int, no_browser: bool) -> None:
    """Look at, judge and correct results in the browser.

    OUT holds the results of `segment`, `register`, `template` or `motion`. It prints its address, and runs
    until Ctrl-C. Each change is saved in OUT at once.
    """
    from medmrf.review.app.serving import serve_review

    with serve_review(out, port=port, browser=not no_browser) as server:
        print(server.address, flush=True)
        say("Each change is saved at once. Ctrl-C ends the review.")
        with suppress(KeyboardInterrupt):
            server.wait()
        say("Finishing the last changes.")
