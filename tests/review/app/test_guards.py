import socket
import webbrowser
from queue import Queue

import pytest

from medmrf.review.app import session
from medmrf.review.app.serving import serve_review
from medmrf.review.listing import key_of
from medmrf.runtime.errors import InputError
from tests.cli.running import run
from tests.review.client import Client, Refused, serving


def test_only_the_apps_own_page_with_the_token_is_answered(out):
    verdict = f"/cases/{key_of('a')}/verdict"
    with serving(out) as client:
        own = f"127.0.0.1:{client.port}"

        def status(path, token=client.token, body=None, **headers):
            return client.send(f"{path}?token={token}", body, headers)[0].status

        assert client.address.startswith(f"http://{own}/")
        # The far end of a tunnel has another port.
        assert status("/") == status("/", Host="localhost:9", Origin="http://localhost:9") == 200
        for path in "/", "/changes", f"/cases/{key_of('a')}/voxels", "/nowhere":
            assert status(path, "") == status(path, "%C3%A9") == status(path, client.token[:-1]) == 403
        for host in "elsewhere.example", f"localhost.elsewhere.example:{client.port}":
            assert status("/", Host=host) == 403
        for origin in "http://elsewhere.example", "null", "http://127.0.0.1:1":
            assert status(verdict, body='{"note": "x"}', Origin=origin) == 403
        assert status(verdict, body="", **{"Content-Length": "2000000"}) == 413
        assert not list(out.rglob("verdict.json"))
        assert status(verdict, body='{"note": "x"}', Origin=f"http://{own}") == 200
        for path in "/summary.csv", "/../cases.csv", "/cases/..%2F..%2Fcases.csv", "/cases/a/thumbnail":
            assert status(path) in (400, 404)


def test_the_browser_is_started_with_a_ticket_that_works_once(out, monkeypatch):
    opened = Queue()
    monkeypatch.setattr(webbrowser, "open", opened.put)
    monkeypatch.setenv("DISPLAY", "any")
    with serve_review(out) as server:
        client, launched = Client(server.address), opened.get(timeout=30)
        target = launched[launched.index("/?") :]
        assert client.token not in launched
        assert client.send(target)[0].getheader("Location") == f"/?token={client.token}"
        assert client.send(target)[0].status == 403


def test_a_bad_request_gets_a_reason_and_changes_nothing(out):
    with serving(out) as client:
        for points in [[1]], "x", [[1, None]], [[1, 2], [3]], [[1e9, 1]]:
            with pytest.raises(Refused, match="400"):
                client.post("a", "corrections", tool="inside", structure="organ", points=points)
        for body in {"verdict": "maybe"}, {"note": 3}, {"note": "x" * 2001}:
            with pytest.raises(Refused, match="400"):
                client.post("a", "verdict", **body)
        with pytest.raises(Refused, match="no such plane"):
            client.get("a", "marks", view=0, index=1)
        assert client.send(f"/training-table?token={client.token}", "[[")[0].status == 400
    assert not (out / "review" / "cases").exists()


def test_a_port_in_use_and_a_folder_without_results_get_one_line(out, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        finished = run("review", out, "--port", port, "--no-browser")
    assert (finished.status, finished.err.count("\n")) == (2, 1) and f"port {port} is in use" in finished.err
    finished = run("review", tmp_path / "nothing", "--no-browser")
    assert (finished.status, finished.err.count("\n")) == (2, 1) and not (tmp_path / "nothing").exists()


def test_a_read_only_folder_and_a_second_app_only_show(out, monkeypatch, caplog):
    def refuse(folder, wait):
        raise InputError(f"{folder}: cannot be written: Read-only file system")

    with serving(out), serving(out) as second:
        monkeypatch.setattr(session, "locked", refuse)
        with serving(out) as third:
            for client, cause in (second, "open in another"), (third, "cannot be written"):
                assert client.get("a", "voxels", layer="image").shape == (40, 60)
                with pytest.raises(Refused, match=cause):
                    client.post("a", "verdict", verdict="accepted")
                assert sum(cause in line for line in caplog.messages) == 1
