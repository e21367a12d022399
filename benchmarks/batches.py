"""The figures of daily work: start-up, large batches, large files, killed runs and the report."""

import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import PIL.Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from benchmarks.measuring import parser, print_table, run_medmrf
from medmrf.batch.results.records import read_run
from medmrf.files.spreadsheets import write_table
from medmrf.files.writing.provenance import edited_files, read_record
from tests.batch.processes import loopback_cluster, python, wait_until
from tests.review.browser import chromium

DICOM_SIDE = 3000
KILLED_CASES = 60
# Resolves when the browser has drawn the frame that follows a change.
NEXT_FRAME = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"


class Bench:
    def __init__(self, arguments, scratch):
        self.model, self.cases, self.scratch = arguments.model, arguments.cases, scratch
        self.images = sorted((arguments.data / "chest-scr/images").resolve().glob("*.png"))

    def table(self, name, count, images=None):
        images = images or self.images
        rows = [{"id": f"case{n}", "image": str(images[n % len(images)])} for n in range(count)]
        write_table(self.scratch / f"{name}.csv", rows)
        return self.scratch / f"{name}.csv"

    def command(self, table):
        return "segment", table, "--model", self.model, "-o", table.with_suffix("")

    def segment(self, name, count, images=None):
        return run_medmrf(*self.command(self.table(name, count, images)))

    @cached_property
    def large_run(self):
        return self.segment("large", self.cases)

    def start(self):
        yield "`medmrf --help`, s", min(run_medmrf("--help").seconds for _ in range(5))
        yield "one image from a new process, s", min(self.segment(f"one{n}", 1).seconds for n in range(3))

    def scale(self):
        few, many = self.cases // 10, self.cases
        small, large = self.segment("small", few), self.large_run
        yield f"{few} radiographs: s a case, start-up included", small.seconds / few
        yield f"{many} radiographs: s a case", large.seconds / many
        yield f"{many} against {few}: time a case", large.seconds / many / (small.seconds / few)
        yield f"{many} radiographs: peak GB", large.peak_gb
        yield f"{many} against {few}: peak memory", large.peak_gb / small.peak_gb
        yield f"finding all {many} up to date, s", self.segment("large", many).seconds

    def dicom(self):
        files = [write_radiograph(image, self.scratch / f"{image.stem}.dcm") for image in self.images[:4]]
        count = max(4, self.cases // 50)
        run = self.segment("dicom", count, files)
        yield f"{count} DICOM radiographs of {DICOM_SIDE}²: s a case, start-up included", run.seconds / count
        yield "the same: CPU s a case", run.cpu_seconds / count

    def kills(self):
        table = self.table("killed", KILLED_CASES)
        with self.running(table) as process:
            process.kill()
        before = finished_in(table)
        run_medmrf(*self.command(table))
        yield "cases lost or repeated after `kill -9` of the run", lost_or_repeated(table, before)

        table = self.table("cluster", KILLED_CASES)
        cluster = loopback_cluster(self.scratch)
        with cluster as (address, workers), self.running(table, "--scheduler", address) as process:
            workers[0].kill()
            before = finished_in(table)
            assert process.wait() == 0
        yield "cases lost or repeated after `kill -9` of a worker", lost_or_repeated(table, before)

    @contextmanager
    def running(self, table, *options):
        """Yield a run of `segment` when it is a third of the way through."""
        with python(Path(sys.executable).with_name("medmrf"), *self.command(table), *options) as process:
            wait_until(lambda: len(finished_in(table)) >= KILLED_CASES // 3)
            yield process

    def report(self):
        assert self.large_run
        yield (
            f"writing the report of {self.cases} cases, s",
            run_medmrf("report", self.scratch / "large").seconds,
        )
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            began = time.perf_counter()
            page.goto((self.scratch / "large/report.html").as_uri())
            page.wait_for_selector("#stage image")
            page.evaluate(NEXT_FRAME)
            opened = time.perf_counter()
            page.evaluate(f"document.querySelector('th:last-child').click(); {NEXT_FRAME}")
            ordered = time.perf_counter()
            assert page.locator("#list tbody tr").count() == self.cases
        yield "opening it, s", opened - began
        yield "sorting it, s", ordered - opened

    def demo(self):
        folder, cache = self.scratch / "demo", str(self.scratch / "compiled")
        yield (
            "`medmrf demo` with nothing compiled, s",
            run_medmrf("demo", "-o", folder, NUMBA_CACHE_DIR=cache).seconds,
        )
        shutil.rmtree(folder)
        yield "`medmrf demo` again, s", run_medmrf("demo", "-o", folder, NUMBA_CACHE_DIR=cache).seconds


def finished_in(table):
    return {folder.name: read_record(folder)["finished"] for folder in table.with_suffix("").glob("case*")}


def lost_or_repeated(table, before):
    out, after = table.with_suffix(""), finished_in(table)
    whole = [case for case in read_run(out)[1] if case.status != "failed" and not edited_files(out / case.id)]
    return KILLED_CASES - len(whole) + sum(after[name] != moment for name, moment in before.items())


def write_radiograph(picture, path):
    """Enlarge a picture to a 16-bit DICOM radiograph with a detector's noise."""
    enlarged = (
        PIL.Image.open(picture).convert("F").resize((DICOM_SIDE, DICOM_SIDE), PIL.Image.Resampling.BICUBIC)
    )
    noise = np.random.default_rng(0).integers(0, 64, (DICOM_SIDE, DICOM_SIDE))
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID, dataset.Modality = uid.DigitalXRayImageStorageForPresentation, "DX"
    dataset.ImagerPixelSpacing = [0.12, 0.12]
    dataset.set_pixel_data((np.clip(enlarged, 0, 255) * 64 + noise).astype(np.uint16), "MONOCHROME2", 16)
    dataset.save_as(path, enforce_file_format=True)
    return path


def main():
    parts = ["start", "scale", "dicom", "kills", "report", "demo"]
    options = parser(__doc__)
    options.add_argument("--model", type=Path, required=True, help="a model trained on chest-scr")
    options.add_argument("--cases", type=int, default=2000, help="the size of the large batch")
    options.add_argument(
        "--only", nargs="+", choices=parts, default=parts, metavar="PART", help=", ".join(parts)
    )
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments, Path(scratch))
        bench.segment("warm-up", 1)
        print_table(["measure", "result"], [row for part in arguments.only for row in getattr(bench, part)()])


if __name__ == "__main__":
    main()
