"""`medmrf review`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from medmrf.cli.conventions import say


def review(
    out: Annotated[
        Path,
        typer.Argument(metavar="OUT", help="The results of `segment`, `register`, `template` or `motion`."),
    ],
    port: Annotated[
        int,
        typer.Option(
            min=0,
            max=65535,
            metavar="N",
            help="Listen on this port. [default: any that is free]",
            show_default=False,
        ),
    ] = 0,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Look at, judge and correct results in the browser.

    It prints its address, and runs until Ctrl-C. Each change is saved in OUT at once.
    """
    from medmrf.review.app.serving import serve_review

    with serve_review(out, port=port, browser=not no_browser) as server:
        print(server.address, flush=True)
        say("Each change is saved at once. Ctrl-C ends the review.")
        with suppress(KeyboardInterrupt):
            server.wait()
        say("Finishing the last changes.")
