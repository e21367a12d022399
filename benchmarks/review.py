"""The review app in the chromium on the PATH: how soon it answers, and what a kill loses.

Times run from the user's action until the new picture is in the page. Beside each stands the CPU time of the
server's process, which holds on a busy machine too.
"""

import os
import shutil
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

import numpy as np
import psutil
from scipy import ndimage

import medmrf
from benchmarks.measuring import parse_parts, parser, print_table, run_titled
from medmrf.batch.results.summary import write_run
from tests.batch.fakes import summary
from tests.review.browser import Viewer, chromium
from tests.review.client import command, serving

PHANTOM_MODELS = Path(__file__).parents[1] / "tests" / "files" / "stored"
KILLS = 4
HEADER = ["action", "seconds", "server's CPU s"]
# Resolves with the milliseconds from the next such event until every plane shows something new.
STOPWATCH = """(type) => { window.watch = new Promise((resolve) => addEventListener(type, (event) => {
  const planes = () => [...document.querySelectorAll(".plane:not(.surfaces)")];
  const shows = () => planes().map((plane) => plane.dataset.shows);
  const before = shows();
  const observer = new MutationObserver(() => {
    if (!shows().length || shows().some((now) => !now || before.includes(now))) return;
    observer.disconnect();
    requestAnimationFrame(() => resolve(performance.now() - event.timeStamp));
  });
  observer.observe(document.body, { subtree: true, attributeFilter: ["data-shows"] });
}, { once: true, capture: true })); }"""
# A point of the first plane's first contour or landmark, on the screen.
HANDLE = """([selector, share]) => {
  const marks = document.querySelector(".plane").querySelectorAll(selector);
  const mark = marks[selector === ".outline" ? marks.length - 1 : Math.floor(share * marks.length)];
  const point = mark.getPointAtLength(share * mark.getTotalLength()).matrixTransform(mark.getScreenCTM());
  return [point.x, point.y];
}"""


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def cpu_seconds(client):
    return sum(psutil.Process(client.process.pid).cpu_times()[:2])


def until_idle(client):
    """Let the server finish what it does while a user looks."""
    last = -1.0
    while (now := cpu_seconds(client)) > last + 0.01:
        last = now
        time.sleep(0.7)


def timed(viewer, client, event, action):
    viewer.page.evaluate(STOPWATCH, event)
    began = cpu_seconds(client)
    action()
    return viewer.page.evaluate("window.watch") / 1000, cpu_seconds(client) - began


def medians(times):
    return [statistics.median(column) for column in zip(*times, strict=True)]


def copied(out, count):
    """Make more cases of the one in a folder."""
    (first,) = out.glob("[!.]*/")
    for number in range(1, count):
        shutil.copytree(first, out / f"case{number:04}", copy_function=os.link)
    write_run(out, "segment")


def drags(options):
    rows = []
    with chromium() as browser:
        viewer = Viewer(browser)
        for name in "chest-scr", "heart-acdc":
            image = medmrf.read_case_table(options.data / name / "test.csv")[0].image
            with scratch() as out:
                medmrf.segment_files([image], options.models / f"{name}.medmrf", out)
                with command(out) as client:
                    rows += [
                        (f"{name}: {what}", *_drags(viewer, client, what)) for what in ("contour", "landmark")
                    ]
    print_table(HEADER, rows)


def _drags(viewer, client, what):
    page, times = viewer.open(client.address), []
    if (slider := page.locator(".plane input").first).count():
        slider.fill(str(int(slider.get_attribute("max")) // 2))
        page.keyboard.press("Escape")
    if (page.locator("#display >> text=Landmarks").get_attribute("aria-pressed") == "true") != (
        what == "landmark"
    ):
        page.keyboard.press("l")
    for share in np.linspace(0.05, 0.9, 7):
        until_idle(client)
        x, y = page.evaluate(HANDLE, [".outline" if what == "contour" else ".landmark", share])
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + 9, y + 7)
        times.append(timed(viewer, client, "pointerup", page.mouse.up))
    return medians(times)


def large_ct(_):
    small = medmrf.heart_phantom(9).image
    zoom = np.divide((300, 512, 512), small.grid.shape)
    voxels = ndimage.zoom(small.voxels.astype(np.int16), zoom, order=0)
    # With a CT's noise, the file is as large and as slow to unpack as a real one.
    voxels += np.random.default_rng(0).integers(-30, 30, voxels.shape, np.int16)
    with scratch() as folder, chromium() as browser:
        medmrf.write_image(folder / "ct.nii.gz", medmrf.Image.from_array(voxels, small.grid.spacing / zoom))
        medmrf.segment_files(
            [folder / "ct.nii.gz"], PHANTOM_MODELS / "volume-format-1.medmrf", folder / "out"
        )
        copied(folder / "out", 12)
        with command(folder / "out") as client:
            viewer, following, any_case = Viewer(browser), [], []
            page = viewer.open(client.address)
            for _ in range(3):
                until_idle(client)
                following.append(timed(viewer, client, "keydown", lambda: page.keyboard.press("ArrowDown")))
            for number in 6, 8, 10:
                until_idle(client)
                any_case.append(
                    timed(viewer, client, "pointerdown", page.locator("[role=option]").nth(number).click)
                )
            peak = psutil.Process(client.process.pid).memory_info().rss / 1e9
        print_table(HEADER, [("the next case", *medians(following)), ("any other case", *medians(any_case))])
        megabytes = (folder / "ct.nii.gz").stat().st_size / 1e6
        print(f"The file has {megabytes:.0f} MB; the server holds {peak:.1f} GB.")


def _small_run(folder, count):
    medmrf.write_image(folder / "chest.png", medmrf.chest_phantom(9, 64).image)
    medmrf.segment_files([folder / "chest.png"], PHANTOM_MODELS / "network-format-1.medmrf", folder / "out")
    copied(folder / "out", count)
    return folder / "out"


def many_cases(_):
    with scratch() as folder, chromium() as browser:
        out, page, times = _small_run(folder, 2000), Viewer(browser).page, []
        for _ in range(3):
            marks = [(time.perf_counter(), 0.0)]
            with command(out) as client:
                marks.append((time.perf_counter(), cpu_seconds(client)))
                page.goto(client.address, wait_until="commit")
                for selector in "[role=option]", ".plane[data-shows]":
                    page.wait_for_selector(selector, timeout=120_000)
                    marks.append((time.perf_counter(), cpu_seconds(client)))
            times.append(np.subtract(marks[1:], marks[0]))
    names = "from the command to its address", "to the list", "to the first case's picture"
    print_table(
        HEADER, [(name, *row) for name, row in zip(names, np.median(times, axis=0).tolist(), strict=True)]
    )


def kills(_):
    """Paint a new pixel and judge as fast as the server answers, and kill it at a random moment."""
    random, painted, judged = np.random.default_rng(0), [], {}
    with scratch() as folder:
        out = _small_run(folder, 4)
        names, mask = list(summary(out)), "masks/heart.png"
        free = iter(np.argwhere(medmrf.read_image(out / names[0] / mask).voxels == 0).tolist() * 9)
        for _ in range(KILLS):
            with command(out) as client, suppress(OSError, HTTPException):
                last = len(painted) + random.integers(3, 12)
                for pixel in free:
                    if len(painted) == last:
                        threading.Timer(random.uniform(0, 0.3), client.process.kill).start()
                    name, other = names[random.integers(2)], names[random.integers(2, 4)]
                    client.correct(name, "brush", pixel, structure="heart")
                    painted.append((name, *pixel))
                    client.post(other, "verdict", verdict="accepted", note=str(len(painted)))
                    judged[other] = len(painted)
        with serving(out):
            pass
        masks = {name: medmrf.read_image(out / name / mask).voxels for name in names}
        lost = sum(not masks[name][row, column] for name, row, column in painted)
        stale = sum(int(summary(out)[name]["verdict_note"]) < count for name, count in judged.items())
    print_table(
        ["kills", "corrections", "lost", "cases that lost a verdict"], [(KILLS, len(painted), lost, stale)]
    )


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument(
        "--models", type=Path, default=Path("benchmarks/results"), help="as `clicks` leaves them"
    )
    run_titled(*parse_parts(arguments, [drags, large_ct, many_cases, kills]))
