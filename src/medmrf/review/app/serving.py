"""Starting and stopping the app's server."""

import errno
import os
import secrets
import socket
import sys
import threading
import webbrowser
from pathlib import Path
from typing import Self

from medmrf.runtime.errors import InputError

LOOPBACK = "127.0.0.1"


class ReviewServer:
    """A running review app, from `serve_review`. Its `address` holds the token. It is a context manager."""

    def __init__(self, out: Path, port: int) -> None:
        import uvicorn

        from medmrf.review.app.guards import Guards
        from medmrf.review.app.routes import application
        from medmrf.review.app.session import Session

        listener = _listen(port)
        try:
            self._session = Session(out)
        except BaseException:
            listener.close()
            raise
        origin, token, ticket = (
            f"http://{LOOPBACK}:{listener.getsockname()[1]}",
            *map(secrets.token_urlsafe, (24, 24)),
        )
        self.address, self._launch_address = f"{origin}/?token={token}", f"{origin}/?ticket={ticket}"
        guarded = Guards(application(self._session), token, ticket)
        # With no `log_config`, the program's own logging stays as it is.
        options = uvicorn.Config(
            guarded, log_config=None, access_log=False, lifespan="off", ws="none", proxy_headers=False
        )
        self._server = uvicorn.Server(options)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Block until the server is closed, or until Ctrl-C."""
        while self._thread.is_alive():
            self._thread.join(0.5)

    def close(self) -> None:
        """Stop serving, and finish writing what has been changed."""
        self._server.should_exit = True
        self._thread.join()
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve_review(out: str | Path, *, port: int = 0, browser: bool = True) -> ReviewServer:
    """Start the app of `medmrf review`, in which results are looked at, judged and corrected.

    It runs in the background, listens on the loopback address only, and needs the token in its address.

    Parameters
    ----------
    out : path
        The results of `segment`, `register`, `template` or `motion`.
    port : int
        The port to listen on. With 0, the system picks a free one.
    browser : bool
        Open the app in the default browser.

    Returns
    -------
    ReviewServer
        It has the `address`, `wait()` and `close()`, and closes at the end of a `with` block.

    Examples
    --------
    >>> medmrf.write_image("a.png", medmrf.Image.from_array(np.eye(32, dtype=np.uint8) * 200))
    >>> _ = medmrf.register_files("a.png", "a.png", "out", medmrf.RegistrationOptions(kind="rigid"))
    >>> with medmrf.serve_review("out", browser=False) as server:
    ...     server.address.startswith("http://127.0.0.1:")
    True
    """
    server = ReviewServer(Path(out), port)
    if browser and _has_screen():
        # Other users of this computer can read a command line, so the browser gets a ticket that works once.
        threading.Thread(target=webbrowser.open, args=(server._launch_address,), daemon=True).start()
    return server


def _has_screen() -> bool:
    """Without a screen, Python would start a text browser in the user's terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None)
        cause = (
            "is in use"
            if number == errno.EADDRINUSE
            else f"cannot be used: {os.strerror(number) if number else error}"
        )
        raise InputError(f"port {port} {cause}; choose another, or leave --port out") from error
    # An answer's header and body are sent apart, and the second would wait 40 ms for the first's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
