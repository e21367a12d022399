"""A case's steps of correction on disk. A step is there before the user sees what it did."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from medmrf.batch.results.reviews import HISTORY_FILE, folders_of, read_history, write_durably
from medmrf.files.writing.provenance import read_record

STEPS_FOLDER = "steps"


class History:
    """The first `position` of the `steps` hold, and the rest were undone.

    Each step has a `name`, and the `head` whose result it shows: itself, an earlier step, or none for the
    model's own. `is_written` tells whether the case's folder has caught up.
    """

    def __init__(self, out: Path, case_id: str) -> None:
        folder, self.kept = folders_of(out, case_id)
        fresh: dict[str, Any] = {
            "run": read_record(folder).get("run"),
            "steps": [],
            "position": 0,
            "head": "",
            "absorbed": {},
            "is_written": True,
        }
        self.state: dict[str, Any] = read_history(out, case_id) or fresh

    @property
    def done(self) -> list[dict[str, Any]]:
        return list(self.state["steps"][: self.state["position"]])

    @property
    def undone(self) -> list[dict[str, Any]]:
        return list(self.state["steps"][self.state["position"] :])

    def path_of(self, name: str) -> Path:
        return self.kept / STEPS_FOLDER / Path(name).name

    def new_name(self) -> str:
        if not self.state["steps"]:  # Any steps there corrected a result that has been replaced on purpose.
            shutil.rmtree(self.kept / STEPS_FOLDER, ignore_errors=True)
        return os.urandom(8).hex()

    def add(self, step: dict[str, Any], **changes: Any) -> None:
        self._go([*self.done, step], len(self.done) + 1, changes)

    def move(self, by: int) -> None:
        self._go(self.state["steps"], self.state["position"] + by, {})

    def save(self, **changes: Any) -> None:
        state = self.state | changes
        write_durably(self.kept / HISTORY_FILE, json.dumps(state).encode())
        self.state = state

    def _go(self, steps: list[dict[str, Any]], position: int, changes: dict[str, Any]) -> None:
        head = steps[position - 1]["head"] if position else ""
        is_written = self.state["is_written"] and head == self.state["head"]
        self.save(**{"steps": steps, "position": position, "head": head, "is_written": is_written} | changes)
