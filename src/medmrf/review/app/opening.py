"""Opening a case as what it is: an outline, a registered pair, or a series."""

from concurrent.futures import Executor
from functools import lru_cache
from pathlib import Path
from typing import Any

from medmrf.batch.rescoring import scored_table
from medmrf.batch.results.records import Record
from medmrf.review.app.cases import OpenCase
from medmrf.review.listing import Listing


def open_case(listing: Listing, record: Record, thinker: Executor, may_write: bool) -> OpenCase:
    if listing.kind == "segment":
        from medmrf.review.app.outlines import OpenOutline

        return OpenOutline(listing.out, record.id, scored_rows(listing).get(record.id), thinker, may_write)
    if not record.id and (listing.out / "motion.csv").is_file():
        from medmrf.review.app.series import OpenSeries

        return OpenSeries(listing.out)
    from medmrf.review.app.pairs import OpenPair

    return OpenPair(listing.out, record.id)


def scored_rows(listing: Listing) -> dict[str, Any]:
    """Return the rows of the table that `evaluate` was given, by ID."""
    return _rows(listing.out.absolute(), frozenset(listing.scores))


@lru_cache(maxsize=1)
def _rows(out: Path, scored: frozenset[str]) -> dict[str, Any]:
    found = scored_table(out) if scored else None
    return {row.id: row for row in found[1]} if found else {}
