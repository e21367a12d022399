"""A trivial job that leaves a trace, for testing how jobs are run."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from medmrf.batch.running.jobs import Job


@dataclass(frozen=True, kw_only=True)
class NoteJob(Job):
    """Writes two files, and notes each start in a diary. It stops halfway until its `gate` exists."""

    diary: Path
    gate: Path | None = None
    need: int = 0

    def memory_bytes(self):
        return self.need

    def perform(self, folder, progress):
        (folder / "first.txt").write_text(self.id)
        with self.diary.open("a") as diary:
            diary.write(f"{self.id} {os.getpid()}\n")
        while self.gate and not self.gate.exists():
            progress("waiting", 0, 1)
            time.sleep(0.01)
        (folder / "second.txt").write_text(self.id)
        return {"needs_review": False}


def starts_in(diary):
    """Return the ID and the process of each start."""
    return [tuple(line.split()) for line in diary.read_text().splitlines()] if diary.exists() else []
