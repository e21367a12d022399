"""One run while it is being reviewed: all that its pages ask for, and each change that they make."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medmrf.batch.results.reviews import REVIEW_FOLDER, VERDICTS, folders_of, write_verdict
from medmrf.batch.running.failures import explain
from medmrf.files.writing.locks import locked
from medmrf.review.app.cases.fields import Fields
from medmrf.review.app.entries import Entries
from medmrf.review.app.opening import Shelf
from medmrf.review.app.saving import Saver
from medmrf.review.listing import key_of
from medmrf.runtime.errors import InputError

if TYPE_CHECKING:
    from medmrf.review.app.cases.case import OpenCase

MOST_NOTE_LETTERS = 2000


class Conflict(InputError):
    """A tab asked for a change to a result that is no longer the one it shows."""


class Session:
    def __init__(self, out: Path) -> None:
        self.out, self._held, self._shown = out, ExitStack(), ""
        if out.is_dir():  # Taking the run's lock puts back a folder that a kill left halfway replaced.
            with suppress(TimeoutError, InputError, OSError), locked(out, wait=False):
                pass
        self.entries = Entries(out)
        self.read_only = self._claim()
        self._loader, self._thinker = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self.case = Shelf(self.entries, self._thinker, not self.read_only).case
        self._saver = Saver(out, self.entries.follow_case, self.entries.write_tables)
        self._starting = self._loader.submit(self._catch_up)

    def close(self) -> None:
        self._starting.exception()
        for workers in self._loader, self._thinker:
            workers.shutdown(cancel_futures=True)
        self._saver.close()
        self._held.close()

    def study(self) -> dict[str, Any]:
        self.entries.follow_runs()
        live = {"clock": self.entries.clock, "isLive": True, "readOnly": self.read_only}
        return self.entries.listing.study() | live | {"notices": [self.read_only] if self.read_only else []}

    def changes(self, since: int) -> dict[str, Any]:
        self.entries.follow_runs()
        return {"isWriting": self._saver.is_writing, "error": self._saver.error} | self.entries.since(since)

    def details(self, key: str, following: str) -> dict[str, Any]:
        """Open a case, and then the one that the user will most likely ask for next."""
        record, self._shown = self.entries.record(key), key
        try:
            if record.error:
                return {"key": key, "source": record.source}
            case = self._current(key)
            case.prepare(lambda: self._shown == key)
            return self._described(case)
        except InputError as error:
            return self._stored(key, explain(error))
        finally:
            self._loader.submit(self._open_ahead, following, key)

    def thumbnail(self, key: str) -> bytes:
        from medmrf.review.details import thumbnail_of

        return thumbnail_of(folders_of(self.out, self.entries.record(key).id)[0])

    def judge(self, key: str, given: Fields) -> dict[str, Any]:
        self._check_writable(key)
        fields = {name: given.text(name) for name in ("verdict", "note") if name in given}
        if fields.get("verdict", "") not in ("", *VERDICTS):
            raise InputError(f"a verdict is {' or '.join(VERDICTS)}")
        if len(fields.get("note", "")) > MOST_NOTE_LETTERS:
            raise InputError(f"a note has at most {MOST_NOTE_LETTERS} letters")
        with self.entries.lock:
            self.entries.follow_runs()
            if "verdict" in fields:
                fields["revision"] = self._checked_revision(key, given)
            write_verdict(self.out, case_id := self.entries.record(key).id, fields)
            self.entries.listing.histories.setdefault(case_id, {})
            self.entries.announce(key)
            self._saver.save()
            return {"entry": self.entries.listing.entry(key)}

    def correct(self, key: str, given: Fields) -> dict[str, Any]:
        self._check_writable(key)
        case, cursor = self._current(key), given.array("cursor")
        with case.lock:
            # An edit adds to whatever another tab has done. These would take that away unseen.
            if given.text("tool") in ("undo", "redo", "restore"):
                self.entries.follow_case(case)
                self._checked_revision(key, given)
            case.correct(given)
            self._saver.save(case)
            details = self._described(case) | {
                "marks": [case.marks(view) for view in case.views_through(cursor)]
            }
        return {"entry": details["entry"], "details": details}

    def suggestions(self) -> list[dict[str, str]]:
        from medmrf.review.app.learning import suggestions

        return suggestions(self.entries.listing) if self.entries.listing.kind == "segment" else []

    def write_training_table(self) -> dict[str, Any]:
        from medmrf.review.app.learning import write_training_table

        self._saver.wait()
        if trouble := self.read_only or self._saver.error:
            raise InputError(trouble)
        if self.entries.listing.kind != "segment":
            raise InputError("only outlines can be learnt from")
        return write_training_table(self.entries.listing)

    def _claim(self) -> str:
        """Be the one app that writes here, or else say why this one only shows."""
        try:
            self._held.enter_context(locked(self.out / REVIEW_FOLDER, wait=False))
            return ""
        except TimeoutError:
            cause = "is open in another `medmrf review`"
        except (InputError, OSError):
            cause = "cannot be written"
        line = f"{self.out} {cause}, so it is shown read-only."
        logging.getLogger("medmrf").warning("%s", line)
        return line

    def _catch_up(self) -> None:
        """Write what a killed server left unwritten."""
        histories = {} if self.read_only else dict(self.entries.listing.histories)
        for case_id, history in histories.items():
            if not history.get("is_written", True):
                with suppress(InputError):  # Its image is gone, which the case says when it is opened.
                    self._current(key_of(case_id))
        if histories:
            self._saver.save()

    def _current(self, key: str) -> "OpenCase":
        case = self.case(key, checked=True)
        if not self.read_only and (not case.history.state["is_written"] or self._saver.holds(case.id)):
            self._saver.save(case)
        return case

    def _open_ahead(self, key: str, after: str) -> None:
        if self._shown == after and not self.entries.record(key).error:
            self.case(key)

    def _check_writable(self, key: str) -> None:
        if self.read_only or self.entries.record(key).error:
            raise InputError(self.read_only or "this case has failed, and has no result")

    def _checked_revision(self, key: str, given: Fields) -> str:
        if given.text("revision") != (revision := self.entries.listing.entry(key)["revision"]):
            raise Conflict("this case was changed elsewhere. Here it is as it is now.")
        return str(revision)

    def _described(self, case: "OpenCase") -> dict[str, Any]:
        with case.lock:
            self.entries.follow_case(case)
            listing, key = self.entries.listing, key_of(case.id)
            return case.described(listing, listing.records[key]) | {"entry": listing.entry(key)}

    def _stored(self, key: str, cause: str) -> dict[str, Any]:
        from medmrf.review.details import figures_of, stored_pictures

        listing, record = self.entries.listing, self.entries.record(key)
        folder = folders_of(self.out, record.id)[0]
        details = figures_of(listing, record, folder) | stored_pictures(folder, record.id in listing.scores)
        details["notices"].append(
            ["failed", f"{cause}. These are the pictures that were stored with the result."]
        )
        return details | {"entry": listing.entry(key)}
