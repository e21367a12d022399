"""The model behind an open outline. It looks at the image once, while the user does."""

import logging
import threading
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medmrf.batch.results.recipes import bases_of
from medmrf.batch.running.failures import explain
from medmrf.files.spreadsheets import is_table
from medmrf.files.tables.case_files import CaseFiles
from medmrf.files.writing.provenance import digest_of
from medmrf.imaging.gaps import with_gaps_filled
from medmrf.imaging.image import Image
from medmrf.runtime.errors import InputError

if TYPE_CHECKING:
    from medmrf.segmentation.model import CachedCosts, Model


class CaseModel:
    """`settings` are those of the run. `trouble` says why its model cannot help, if it cannot."""

    def __init__(self, folder: Path, settings: Mapping[str, Any], files: CaseFiles, image: Image) -> None:
        self.files, self.image, self.digest = files, image, settings["model_digest"]
        # Atlases are no model to solve again, and a result without the prior has nothing to solve.
        self.is_wanted = not is_atlases(settings["model"]) and not settings.get("no_prior")
        self.path, self.trouble = (
            _found(settings["model"], self.digest, folder.parent) if self.is_wanted else (Path(), "")
        )
        self._costs: CachedCosts | None = None
        self._looking = threading.Lock()

    def costs(
        self, is_needed: bool, then: Callable[["CachedCosts"], object] | None = None
    ) -> "CachedCosts | None":
        """Return the costs if they are ready; if `is_needed`, wait for them. `then` gets new ones first."""
        if is_needed:
            with self._looking:
                if self._costs is None and self.is_wanted and not self.trouble:
                    self._look(then)
        return self._costs

    def _look(self, then: Callable[["CachedCosts"], object] | None) -> None:
        try:
            model = _loaded(self.path, self.digest)
            image = self.image if model.normalisation.channels else self.image.grey()
            given = (
                self.files.read_probabilities(image.grid, model.regions, model.label_values)
                if model.needs_probabilities
                else None
            )
            costs = model.look(with_gaps_filled(image)[0], given)
            if then:
                then(costs)
            self._costs = costs
        except InputError as error:
            self.trouble = f"The model cannot help with this case: {explain(error)}"


@lru_cache(maxsize=1)
def _loaded(path: Path, digest: str) -> "Model":
    from medmrf.files.stored.models import load_model

    return load_model(path)


def is_atlases(model: Path) -> bool:
    return is_table(model) or model.is_dir()


@cache
def _found(typed: Path, digest: str, out: Path) -> tuple[Path, str]:
    for path in (base / typed for base in bases_of(out)):
        if path.is_file() and digest_of(path) == digest:
            return path, ""
    cause = "has changed" if typed.is_file() else "is missing"
    line = f"{typed}: the model {cause}, so corrections follow the image alone."
    logging.getLogger("medmrf").warning("%s", line)
    return typed, line
