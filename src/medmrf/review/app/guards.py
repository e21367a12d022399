"""Who may use the app: only a page that it has served, to a browser that has its token.

The token keeps out this computer's other users. The checks of Host and Origin keep out other sites that the
same browser has open, even one whose name has been pointed at the loopback address.
"""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port will do, since a tunnel may end at another one.
OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
MOST_BODY_BYTES = 1_000_000
HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Guards:
    """`ticket` is exchanged for the token once."""

    def __init__(self, app: ASGIApp, token: str, ticket: str) -> None:
        self.app, self.token, self.ticket = app, token, ticket

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await (self._stopped(scope) or self.app)(scope, receive, send_with_headers)

    def _stopped(self, scope: Scope) -> Response | None:
        headers, query = Headers(scope=scope), QueryParams(scope["query_string"])
        host = headers.get("host", "")
        if not OWN_HOST.fullmatch(host) or headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("This app answers only its own page, at 127.0.0.1 or localhost.", 403)
        if self.ticket and _is_equal(query.get("ticket", ""), self.ticket):
            self.ticket = ""
            return RedirectResponse(f"/?token={self.token}", 303)
        if not _is_equal(query.get("token", ""), self.token):
            return PlainTextResponse(
                "Open the whole address that medmrf review printed, with its token.", 403
            )
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MOST_BODY_BYTES:
            return PlainTextResponse(
                f"A request must state its length, of {MOST_BODY_BYTES} bytes at most.", 413
            )
        return None


def _is_equal(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
