"""Scoring an output folder against the truth in its table."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from medmrf.batch.inputs import origin_of
from medmrf.batch.results.origins import digest_of_image
from medmrf.batch.results.records import Record, read_run, run_of
from medmrf.batch.results.rows import described, files_named
from medmrf.batch.results.scores import SCORES_FILE, SCORES_TABLE
from medmrf.batch.results.summary import refresh_summary
from medmrf.batch.running.failures import explain
from medmrf.evaluation.outlines import Vocabulary, collect, score_case
from medmrf.evaluation.scores import WHOLE_CASE, CaseScores, Scores
from medmrf.files.jsontext import to_json
from medmrf.files.names import case_folder
from medmrf.files.overlays.drawing import write_truth_paths
from medmrf.files.spreadsheets import write_table
from medmrf.files.stored.outlines import OutlineFiles
from medmrf.files.tables.case_files import CaseFiles
from medmrf.files.tables.cases import read_case_table
from medmrf.files.tables.judging import judged
from medmrf.files.tables.pairs import PairFiles, is_pair_table, read_pair_table
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.provenance import digest_of, edited_files, read_json, read_record
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_with_progress


def evaluate_files(
    out: str | Path,
    table: str | Path,
    *,
    names: Mapping[int, str] | str | None = None,
    channel: str | None = None,
    use_image_geometry: bool = False,
    progress: Progress = unwatched,
) -> Scores:
    """Score the results in a folder against a table's truth, as `medmrf evaluate` does.

    The scores are kept in `out`, as a table and for the report. `evaluate` scores in memory.

    Parameters
    ----------
    out : path
        The results of `segment_files` or `register_table`.
    table : path
        The cases or pairs, with their truth.
    names : mapping or str, optional
        Names for the label maps' values, as a mapping or as in `1=rv,2=myo`.
    channel : str, optional
        The one channel to use from an nnU-Net or Decathlon folder.
    use_image_geometry : bool
        Lay truth whose header disagrees with its image on that image all the same, voxel for voxel.
    progress : callable
        Gets a task's name, the steps done and the steps in all.

    Returns
    -------
    Scores
        A missing or failed case has the worst scores, and stays in the means.
    """
    out = Path(out)
    if not out.is_dir():
        raise InputError(f"{out}: there is no such folder")
    kind, records = read_run(out)
    of_pairs = is_pair_table(table)
    if kind is not None and of_pairs != (kind == "register"):
        listed = "pairs" if of_pairs else "cases"
        raise InputError(f"{table}: it lists {listed}, but {out} holds the results of `medmrf {kind}`")
    options: dict[str, Any] = {"names": names, "channel": channel, "use_image_geometry": use_image_geometry}
    rows = read_truth_rows(table, **options)
    inputs = files_named(table, rows)
    gate = Gate(inputs, recognises=is_saved_scores)
    for name in SCORES_FILE, SCORES_TABLE:
        gate.check_not_input(out / name)
    if not of_pairs and not any(case.has_truth for case in rows):
        raise InputError(f"{table}: no case has landmarks, labels or a mask to score against")
    if others := [case.id for case in rows if not of_pairs and _is_of_other_scan(out, case)]:
        logging.getLogger("medmrf").warning(
            "%s of the results, such as %s, were made from other images than the table's.",
            len(others),
            others[0],
        )
    scores = score_rows(out, rows, records, progress)
    try:
        save_scores(out, scores, gate, described({"table": Path(table), **options}))
    except InputError as error:  # Results on a read-only disk can still be scored.
        logging.getLogger("medmrf").warning("The scores were not saved. %s", error)
    refresh_summary(out, inputs)
    return scores


def _is_of_other_scan(out: Path, case: CaseFiles) -> bool:
    """Two tables may give one ID to two patients. But a denoised copy may be scored on purpose."""
    stored = read_record(case_folder(out, case.id))
    is_other = "origin" in stored and origin_of(case).is_other_than(stored, out)
    return is_other and digest_of_image(case.image) not in stored["origin"]["contents"]


def read_truth_rows(table: str | Path, **options: Any) -> Sequence[Any]:
    return read_pair_table(table) if is_pair_table(table) else read_case_table(table, **options)


def score_rows(
    out: Path,
    rows: Sequence[Any],
    records: Sequence[Record],
    progress: Progress,
    only: Collection[str] | None = None,
) -> Scores:
    """Score all rows, or those with some IDs. What the truth's values mean is judged on all of them."""
    errors = {record.id: record.error for record in records if record.status == "failed"}
    if isinstance(rows[0], PairFiles):
        pairs = [pair for pair in rows if only is None or pair.id in only]
        return Scores.of(
            map_with_progress(lambda one: _score_pair(one, out, errors), pairs, "Scoring", progress)
        )
    cases, notes = judged([case for case in rows if case.has_truth], progress)
    for note in notes if only is None else ():
        logging.getLogger("medmrf").warning("Note: %s", note)
    return _score_outlines([case for case in cases if only is None or case.id in only], out, errors, progress)


def save_scores(out: Path, scores: Scores, gate: Gate, recipe: object) -> None:
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for case in scores.cases:
        whole = {measure: value for (name, measure), value in case.values.items() if name == WHOLE_CASE}
        if (WHOLE_CASE, "folded_share") in case.values:  # A pair has one row, with a column for each label.
            cells = {f"{name}_{measure}".strip("_"): value for (name, measure), value in case.values.items()}
            start = {"id": case.id, "unit": case.unit, "failure": case.failure}
            last = {"not_independent": "; ".join(case.not_independent)}
            rows[case.id, WHOLE_CASE] = start | {name: round(float(v), 5) for name, v in cells.items()} | last
            continue
        for structure in dict.fromkeys(name for name, _ in case.values if name != WHOLE_CASE) or [WHOLE_CASE]:
            own = {measure: value for (name, measure), value in case.values.items() if name == structure}
            rounded = {measure: round(float(value), 5) for measure, value in (own | whole).items()}
            start = {"id": case.id, "structure": structure} if structure else {"id": case.id}
            rows[case.id, structure] = start | {"unit": case.unit, "failure": case.failure} | rounded
    with gate.file(out / SCORES_TABLE, set_aside=True) as partial:
        write_table(partial, rows.values())
    runs = {case.id: run_of(read_record(case_folder(out, case.id))) for case in scores.cases}
    with gate.file(out / SCORES_FILE, set_aside=True) as partial:
        partial.write_text(to_json(scores.as_dict() | {"runs": runs, "recipe": recipe}))


def is_saved_scores(path: Path) -> bool:
    """Release 0.1.0 kept the table's digest among the scores."""
    saved = read_json(path.with_name(SCORES_FILE))
    return (
        "table" in saved
        and "runs" in saved
        and (path.name == SCORES_FILE or saved["table"] == digest_of(path))
    )


def _score_outlines(
    cases: Sequence[CaseFiles], out: Path, errors: dict[str, str], progress: Progress
) -> Scores:
    results: dict[str, OutlineFiles] = {}
    for case in cases:
        if case.id not in errors and case_folder(out, case.id).is_dir():
            try:
                results[case.id] = OutlineFiles.find(case_folder(out, case.id))
            except InputError as error:
                errors[case.id] = explain(error)
    results = {name: files for name, files in results.items() if files.masks or files.landmarks}
    values = (
        {name: label for label, name in case.names_by_label.items()} for case in cases if not case.masks
    )
    vocabulary = Vocabulary.of(results.values()).labelled_in(values)

    def score(listed: CaseFiles) -> tuple[CaseScores, list[str]]:
        try:
            truth = listed.load()
        except InputError as error:
            return CaseScores(listed.id, failure=explain(error)), []
        if listed.id not in results:
            return score_case(None, truth, vocabulary, errors.get(listed.id, "there is no result"))
        try:
            found = results[listed.id].load(truth.image.grid, edited_files(case_folder(out, listed.id)))
        except InputError as error:
            return score_case(None, truth, vocabulary, explain(error))
        with suppress(InputError):  # Without it, the report only lacks the true outlines.
            write_truth_paths(case_folder(out, listed.id), vocabulary.translate(truth))
        return score_case(found, truth, vocabulary)

    return collect(map_with_progress(score, cases, "Scoring", progress), vocabulary)


def _score_pair(pair: PairFiles, out: Path, errors: Mapping[str, str]) -> CaseScores:
    from medmrf.batch.pair_scoring import score_pair

    if pair.id in errors or not case_folder(out, pair.id).is_dir():
        return CaseScores(pair.id, failure=errors.get(pair.id, "there is no result"))
    try:
        return score_pair(pair, case_folder(out, pair.id))
    except InputError as error:
        return CaseScores(pair.id, failure=explain(error))
