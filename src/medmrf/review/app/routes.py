"""The app's addresses. Cases are named by key, so no request can name a file."""

import json
import logging
import secrets
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from medmrf.batch.running.failures import explain
from medmrf.files.jsontext import to_json
from medmrf.review.app.cases.fields import Fields
from medmrf.review.app.session import Conflict, Session
from medmrf.review.rendering import render
from medmrf.runtime.errors import InputError

POLICY = (
    "default-src 'none'; script-src 'nonce-{}'; style-src 'unsafe-inline'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'"
)


def application(session: Session) -> Starlette:
    def page(_: Fields) -> Response:
        nonce = secrets.token_urlsafe(16)
        return HTMLResponse(
            render(session.study(), {}, nonce), headers={"Content-Security-Policy": POLICY.format(nonce)}
        )

    def voxels(given: Fields) -> Response:
        case = session.case(given.text("key"))
        plane = case.voxels(case.view(given), given.text("layer"), given.whole("channel"))
        headers = {"X-Shape": " ".join(map(str, plane.shape)), "X-Type": plane.dtype.name}
        return Response(plane.tobytes(), headers=headers, media_type="application/octet-stream")

    def marks(given: Fields) -> Mapping[str, Any]:
        case = session.case(given.text("key"))
        return case.marks(case.view(given))

    reads: dict[str, Callable[[Fields], object]] = {
        "/": page,
        "/changes": lambda given: session.changes(given.whole("since")),
        "/suggestions": lambda _: session.suggestions(),
        "/cases/{key}": lambda given: session.details(given.text("key"), given.text("next", "")),
        "/cases/{key}/voxels": voxels,
        "/cases/{key}/marks": marks,
        "/cases/{key}/places": lambda given: session.case(given.text("key")).places(given.text("structure")),
        "/cases/{key}/surfaces": lambda given: session.case(given.text("key")).surfaces(),
        "/cases/{key}/thumbnail": lambda given: Response(
            session.thumbnail(given.text("key")), media_type="image/jpeg"
        ),
    }
    writes: dict[str, Callable[[Fields], object]] = {
        "/cases/{key}/verdict": lambda given: session.judge(given.text("key"), given),
        "/cases/{key}/corrections": lambda given: session.correct(given.text("key"), given),
        "/training-table": lambda _: session.write_training_table(),
    }
    methods = {"GET": reads, "POST": writes}
    return Starlette(
        routes=[
            Route(path, _endpoint(answer), methods=[method])
            for method, own in methods.items()
            for path, answer in own.items()
        ]
    )


def _endpoint(answer: Callable[[Fields], object]) -> Callable[[Request], Awaitable[Response]]:
    def respond(request: Request, body: bytes) -> Response:
        try:
            result = answer(Fields({**request.query_params, **_parsed(body), **request.path_params}))
        except InputError as error:
            return PlainTextResponse(
                explain(error).encode(errors="replace"), 409 if isinstance(error, Conflict) else 400
            )
        except Exception as error:  # One case's trouble must not end the review of the others.
            logging.getLogger("medmrf").warning("%s", explain(error))
            return PlainTextResponse(explain(error).encode(errors="replace"), 500)
        return (
            result
            if isinstance(result, Response)
            else Response(to_json(result), media_type="application/json")
        )

    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(respond, request, await request.body())

    return endpoint


def _parsed(body: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(body or b"{}"))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError("the request is no JSON object") from error
