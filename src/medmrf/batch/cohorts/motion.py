"""Motion correction, from a series on disk to a folder."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import medmrf
from medmrf.batch.cohorts.frame_labels import LABELS_FILE, FrameLabels
from medmrf.batch.cohorts.rounds import WORK_FOLDER, Rounds, clear_rounds, keep, kept
from medmrf.batch.results.origins import Origin, contents_of
from medmrf.batch.results.records import Record
from medmrf.batch.results.rows import described
from medmrf.batch.running.jobs import Job, Run
from medmrf.batch.running.runs import run_alone
from medmrf.cohort.groupwise import Groupwise, register_groupwise
from medmrf.cohort.motion import RIGID, SETTINGS, MotionMeter, at_rest, check_frame_count
from medmrf.cohort.survey import summarise
from medmrf.files.images.image_files import chosen_by, write_image
from medmrf.files.images.time_series import Frames, read_frames, write_frames
from medmrf.files.jsontext import to_json
from medmrf.files.overlays.motion import Variation, write_curves
from medmrf.files.spreadsheets import write_table
from medmrf.files.stored.transforms import save_transform
from medmrf.files.tables.cases import parse_names
from medmrf.files.writing.burnt_text import shown_pixels
from medmrf.files.writing.gate import Gate
from medmrf.files.writing.locks import locked
from medmrf.files.writing.provenance import digest_of_values
from medmrf.imaging.gaps import with_gaps_filled
from medmrf.imaging.image import Image
from medmrf.registration.options import RegistrationOptions
from medmrf.runtime.compiling_ahead import compiling_ahead
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched

FILES = ("corrected.nii.gz", "mean.nii.gz", "motion.csv", "motion.png", "before_after.png", "result.json")


def motion_files(
    series_path: str | Path,
    out: str | Path,
    options: RegistrationOptions = RIGID,
    *,
    labels: str | Path | None = None,
    labels_frame: int | None = None,
    names: Mapping[int, str] | str | None = None,
    series: str | None = None,
    channel: str | None = None,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: Progress = unwatched,
) -> Record:
    """Bring a series on disk to rest, as `medmrf motion` does, and resume where that has begun.

    Parameters
    ----------
    series_path : path
        A 4D image, a DICOM folder or a 2D film.
    out : path
        Gets ``corrected.nii.gz``, ``motion.csv`` and the rest. Other files in it stay.
    options : RegistrationOptions, optional
        By default rigid. Pass ``RegistrationOptions()`` for a heart or for breathing.
    labels : path, optional
        One frame's label map, to carry to all frames as they were recorded.
    labels_frame : int, optional
        That frame, counted from 1. By default it is the first.
    names : mapping or str, optional
        Names for the labels' values, as in ``1=rv,2=myo``.
    series, channel : str, optional
        The series of a DICOM folder, and the channel where each time point has several.
    overwrite : bool
        Correct it again, and replace what was edited. No input is ever replaced.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers then register the frames.
    progress : callable, optional
        Gets a task's name, the steps done and the steps in all.

    Returns
    -------
    Record
        Its ``values`` hold what ``result.json`` does, and its ``status`` is ``done`` or ``reused``.
    """
    path, out, labels = Path(series_path), Path(out), None if labels is None else Path(labels)
    if labels is None and (labels_frame is not None or names):
        raise InputError("a frame or names for labels are given, but no labels")
    job = MotionJob(
        id="",
        source=str(path),
        origin=Origin((path,), (series,)),
        reads=[labels] if labels else [],
        recipe=described({"case": {"image": path, "series": series, "channel": channel}, "options": options}),
        channel=channel,
        labels_frame=1 if labels_frame is None else labels_frame,
        names=parse_names(names) if isinstance(names, str) else dict(names or {}),
        options=options,
        out=out,
        scheduler=scheduler,
    )
    job.opened()
    gate = Gate([path, labels], overwrite=overwrite)
    with locked(out), compiling_ahead("register"):
        gate.check_folder(out, [*FILES, *([LABELS_FILE] if labels else [])])
        record = run_alone(Run(out, "motion", gate), job, progress)
        clear_rounds(out)
        return record


@dataclass(frozen=True)
class _SpooledFrame:
    """A frame in a file of its own: a packed series cannot be read from the middle."""

    path: Path

    def read_image(self) -> Image:
        return kept(self.path, Image)


@dataclass(frozen=True, kw_only=True)
class MotionJob(Job):
    channel: str | None
    labels_frame: int
    names: Mapping[Any, str]
    options: RegistrationOptions
    out: Path
    scheduler: str | None

    def settings(self) -> tuple[object, ...]:
        return self.origin.series, self.channel, self.labels_frame, self.names, self.options, SETTINGS

    def opened(self) -> tuple[Frames, FrameLabels | None]:
        with chosen_by("--series"):
            frames = read_frames(self.origin.images[0], series=self.origin.series[0], channel=self.channel)
        check_frame_count(len(frames), self.source)
        if not 1 <= self.labels_frame <= len(frames):
            raise InputError(
                f"{self.source}: it has the frames 1 to {len(frames)}, and no {self.labels_frame}"
            )
        return frames, FrameLabels.read(self.reads[0], frames.grid, self.names) if self.reads else None

    def perform(self, folder: Path, progress: Progress) -> Mapping[str, Any]:
        frames, labels = self.opened()
        found, spooled, failures = self._registered(frames, progress)
        if labels and (error := failures.get(self.labels_frame - 1)):
            raise InputError(f"{self.source}: the labelled frame cannot be registered: {error}")
        meter, rows, count = MotionMeter(found), [], len(frames)
        # Burnt-in text stands still in the recorded frames, so it would show in the corrected ones.
        shown = shown_pixels(frames.grid, self.origin.images[0])
        variation = Variation(frames.grid, shown)

        def corrected() -> Iterator[Image]:
            for number, source in enumerate(spooled):
                frame = resting = source.read_image()
                if number in failures:
                    rows.append({"frame": number + 1, "needs_review": True, "error": failures[number]})
                else:
                    transform = found.transform(number)
                    save_transform(transform, folder / "transforms" / f"{number + 1:0{len(str(count))}}")
                    rows.append(meter.row(number, transform))
                    resting = at_rest(frame, transform)
                variation.add(frame, resting)
                progress("Writing frames", number + 1, count)
                yield resting

        write_frames(folder / "corrected.nii.gz", corrected(), count, frames.times_s)
        write_image(folder / "mean.nii.gz", found.template)
        sizes = labels.write_carried(folder, frames, found, self.labels_frame - 1, rows) if labels else []
        for row, time_s in zip(rows, frames.times_s or (), strict=False):
            row["time_s"] = round(time_s, 6)
        first = ["frame", *(["time_s"] if frames.times_s else [])]
        write_table(
            folder / "motion.csv",
            rows,
            list(dict.fromkeys([*first, *(name for row in rows for name in row)])),
        )
        variation.write(folder / "before_after.png")
        result = _result(rows, self.options.kind, frames.grid.has_spacing)
        axes, unit = "xyz"[: frames.grid.ndim], result["unit"]
        charts = {
            f"Shift, {unit}": list(axes),
            "Rotation, degrees": [f"rotation_{axis}" for axis in (axes if axes[2:] else "z")],
            f"Framewise displacement, {unit}": ["framewise_displacement"],
            **({f"Size: {sizes[0]}" if len(sizes) == 1 else "Size": sizes} if sizes else {}),
        }
        write_curves(folder / "motion.png", rows, charts)
        (folder / "result.json").write_text(to_json(result), encoding="utf-8")
        return result

    def _registered(
        self, frames: Frames, progress: Progress
    ) -> tuple[Groupwise, list[_SpooledFrame], dict[int, str]]:
        spool, spooled, summaries, failures = self.out / WORK_FOLDER / "frames", [], {}, {}
        spool.mkdir(parents=True, exist_ok=True)
        for number, frame in enumerate(frames):
            try:
                frame = with_gaps_filled(frame)[0]
                summaries[number] = summarise(frame)
            except InputError as error:
                failures[number], frame = str(error), frame.with_voxels(np.nan_to_num(frame.voxels))
            spooled.append(_SpooledFrame(keep(spool / f"{number}.npz", frame)))
            progress("Reading frames", number + 1, len(frames))
        key = digest_of_values(contents_of(self.origin.images), self.settings(), medmrf.__version__)
        sources = {number: (spooled[number], frames.grid) for number in summaries}
        rounds = Rounds(self.out, key, sources, self.scheduler, progress)
        headers = np.eye(frames.grid.ndim + 1)
        found = register_groupwise(
            lambda n: spooled[n].read_image(), summaries, rounds, self.options, SETTINGS, headers
        )
        return found, spooled, failures | rounds.failures


def _result(rows: list[dict[str, Any]], kind: str, has_spacing: bool) -> dict[str, Any]:
    steps = [row["framewise_displacement"] for row in rows if "error" not in row][1:]
    doubted = [str(row["frame"]) for row in rows if row["needs_review"]]
    return {
        "kind": kind,
        "frames": len(rows),
        "unit": "mm" if has_spacing else "px",
        "framewise_displacement_mean": float(np.mean(steps)),
        "framewise_displacement_max": max(steps),
        "failed_frames": [row["frame"] for row in rows if "error" in row],
        "needs_review": bool(doubted),
        "review_reasons": [f"see the frames {', '.join(doubted)} in motion.csv"] if doubted else [],
    }
