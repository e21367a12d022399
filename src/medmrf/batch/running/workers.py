"""A process that takes a batch's jobs, since threads would queue for the interpreter's lock.

`multiprocessing` would run the user's script again in each one, and leave them writing after a kill.
"""

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from queue import SimpleQueue

from medmrf.batch.results.records import Record
from medmrf.batch.running.jobs import Job, Run
from medmrf.runtime.process import start_helper
from medmrf.runtime.threads import work_alone


class Worker:
    def __init__(self) -> None:
        self._process = start_helper(__name__, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def attempt(self, run: Run, job: Job) -> Record | None:
        """Return the job's record, or None if it raised. Raises if it cannot be sent, or the worker died."""
        assert self._process.stdin and self._process.stdout
        message = pickle.dumps((replace(run, gate=run.gate.near(run.folder_of(job))), job))
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()
        record: Record | None = pickle.load(self._process.stdout)
        return record

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self.kill()


def serve() -> None:
    work_alone()
    messages: SimpleQueue[bytes] = SimpleQueue()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not reach the answers.

    def listen() -> None:
        try:
            while True:
                messages.put(pickle.load(sys.stdin.buffer))
        finally:  # The batch has ended or was killed, and no longer holds its folder.
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        record = None
        with suppress(Exception):
            run, job = pickle.loads(messages.get())
            record = run.settle(job)
        pickle.dump(record, answers)
        answers.flush()
