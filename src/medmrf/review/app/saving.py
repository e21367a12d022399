"""Bringing the results' files in line with the corrections and verdicts, in the background.

What a user did is on disk before the page shows it. The masks, meshes, summary and scores follow here, and
whatever a kill has left unwritten is written at the next start.
"""

import logging
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from medmrf.batch.results.amending import amend
from medmrf.batch.running.failures import explain
from medmrf.files.writing.locks import locked

if TYPE_CHECKING:
    from medmrf.review.app.cases.case import OpenCase

# The tables wait for a pause this long in the user's work, since a large run's take a while to write.
PAUSE_SECONDS = 0.2
# Writing waits this long, so that it does not hold up the answer to the change.
ANSWER_SECONDS = 0.05
RETRY_SECONDS = 2.0


class Saver:
    """`written` is told of each case that has caught up, and `write_tables` is called after each batch."""

    def __init__(
        self, out: Path, written: Callable[["OpenCase"], None], write_tables: Callable[[], None]
    ) -> None:
        self.out, self._written, self._write_tables = out, written, write_tables
        self.error = ""
        self._waiting: dict[str, OpenCase] = {}
        self._asked = self._answered = 0
        self._is_closing = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    @property
    def is_writing(self) -> bool:
        return self._asked != self._answered

    def save(self, case: "OpenCase | None" = None) -> None:
        with self._changed:
            self._waiting |= {case.id: case} if case else {}
            self._asked += 1
            self._changed.notify_all()

    def holds(self, case_id: str) -> bool:
        return case_id in self._waiting

    def wait(self) -> None:
        """Block until all is written, or cannot be."""
        with self._changed:
            self._changed.wait_for(lambda: not self.is_writing or bool(self.error))

    def close(self) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self.is_writing or self._is_closing)
                self._changed.wait_for(lambda: self._is_closing, ANSWER_SECONDS)
                asked, was_closing = self._asked, self._is_closing
            if asked == self._answered:
                return
            error = self._attempt(asked)
            with self._changed:
                if error and error != self.error:
                    logging.getLogger("medmrf").warning("Your work is kept, but not yet written: %s", error)
                self.error, self._answered = error or "", asked if error == "" else self._answered
                self._changed.notify_all()
                if error and was_closing:
                    return
                if error:
                    self._changed.wait_for(lambda: self._is_closing, RETRY_SECONDS)

    def _attempt(self, asked: int) -> str | None:
        """Return what went wrong, or None if more work came first."""
        errors = []
        try:
            with locked(self.out, wait=False):
                for case in list(self._waiting.values()):
                    try:
                        self._write(case)
                    except Exception as error:  # The other cases are written all the same.
                        errors.append(explain(error))
                with self._changed:
                    self._changed.wait_for(lambda: self._asked != asked or self._is_closing, PAUSE_SECONDS)
                if self._asked != asked and not errors:
                    return None
                self._write_tables()
        except TimeoutError:
            errors.append(f"another run is writing into {self.out}")
        except Exception as error:
            errors.append(explain(error))
        return errors[0] if errors else ""

    def _write(self, case: "OpenCase") -> None:
        with case.lock:
            state = case.history.state
            write = None if state["is_written"] else case.writer()
        if not state["is_written"]:
            with case.writing:
                amend(self.out, case.id, state, write, case.inputs)
                case.note_files()
        with case.lock:
            is_current = case.history.state["head"] == state["head"]
            if is_current and not case.history.state["is_written"]:
                case.history.save(is_written=True)
            with self._changed:
                if is_current and self._waiting.get(case.id) is case:
                    del self._waiting[case.id]
            self._written(case)
