"""Asking the app what its page would ask, without a browser."""

import http.client
import json
import subprocess
import sys
from contextlib import closing, contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

import numpy as np

from medmrf.review.app.serving import serve_review
from medmrf.review.listing import key_of
from tests.batch.processes import wait_until


class Refused(Exception):
    pass


class Client:
    def __init__(self, address, process=None):
        self.address, self.process, parts = address, process, urlsplit(address)
        self.port, self.token = parts.port, dict(parse_qsl(parts.query))["token"]

    def send(self, target, body=None, headers=()):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET" if body is None else "POST", target, body, dict(headers))
            response = connection.getresponse()
            return response, response.read()

    def ask(self, path, body=None, **query):
        target = f"{path}?{urlencode(query | {'token': self.token})}"
        response, content = self.send(target, None if body is None else json.dumps(body))
        if response.status != 200:
            raise Refused(f"{response.status} {content.decode()}")
        if shape := response.getheader("X-Shape"):
            return np.frombuffer(content, response.getheader("X-Type")).reshape(list(map(int, shape.split())))
        return json.loads(content) if "json" in response.getheader("Content-Type") else content

    def get(self, case_id, part="", **query):
        return self.ask(f"/cases/{key_of(case_id)}/{part}".rstrip("/"), **query)

    def post(self, case_id, part, **body):
        body.setdefault("revision", self.get(case_id)["entry"]["revision"])
        return self.ask(f"/cases/{key_of(case_id)}/{part}", body)

    def correct(self, case_id, tool, *points, structure="organ", **more):
        return self.post(case_id, "corrections", tool=tool, structure=structure, points=points, **more)

    def settle(self):
        wait_until(lambda: not self.ask("/changes", since=10**9)["isWriting"])


@contextmanager
def serving(out):
    with serve_review(out, browser=False) as server:
        yield Client(server.address)


@contextmanager
def command(out):
    """Run `medmrf review` beside the block, and end it with SIGKILL."""
    words = [sys.executable, "-m", "medmrf", "review", str(out), "--no-browser"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Client(process.stdout.readline().strip(), process)
        finally:
            process.kill()
