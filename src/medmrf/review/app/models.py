"""The model behind an open outline. It looks at the image once, while the user does."""

import logging
import threading
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from medmrf.batch.running.failures import explain
from medmrf.files.tables.case_files import CaseFiles
from medmrf.files.writing.provenance import digest_of
from medmrf.imaging.image import Image
from medmrf.runtime.errors import InputError

if TYPE_CHECKING:
    from medmrf.segmentation.model import CachedCosts, Model


class CaseModel:
    """`trouble` says why the model cannot help, if it cannot."""

    def __init__(self, path: Path, digest: str, files: CaseFiles, image: Image) -> None:
        self.path, self.digest, self.files, self.image = path, digest, files, image
        self.trouble = _trouble_with(path, digest)
        self._costs: CachedCosts | None = None
        self._looking = threading.Lock()

    def costs(
        self, is_needed: bool, then: Callable[["CachedCosts"], object] | None = None
    ) -> "CachedCosts | None":
        """Return the costs if they are ready; if `is_needed`, wait for them. `then` gets new ones first."""
        if is_needed:
            with self._looking:
                if self._costs is None and not self.trouble:
                    self._look(then)
        return self._costs

    def _look(self, then: Callable[["CachedCosts"], object] | None) -> None:
        try:
            costs = _loaded(self.path, self.digest).look(self.image)
            if then:
                then(costs)
            self._costs = costs
        except InputError as error:
            self.trouble = f"The model cannot help with this case: {explain(error)}"


@lru_cache(maxsize=1)
def _loaded(path: Path, digest: str) -> "Model":
    from medmrf.files.stored.models import load_model

    return load_model(path)


@cache
def _trouble_with(path: Path, digest: str) -> str:
    if path.is_file() and digest_of(path) == digest:
        return ""
    cause = "has changed" if path.is_file() else "is missing"
    line = f"{path}: the model {cause}, so corrections follow the image alone."
    logging.getLogger("medmrf").warning("%s", line)
    return line
