"""Accuracy on every set of pairs, with the tuned and the held-out half apart.

python -m benchmarks.registration_sets [SET...] [--half tuned|held] [--each] [--vary STAGE.NAME=VALUE ...]...

Each --vary scores one variant of the settings, such as discrete.dense_levels=0, or options.polish=False.
"""

import ast
import time
from dataclasses import replace

import numpy as np
from scipy.stats import spearmanr

import medmrf
from benchmarks.measuring import parser, print_table
from medmrf.imaging.resample import interpolate
from medmrf.registration.settings import Settings

# The defaults were tuned on these pairs, and on other pairings of the same scans. multimodal has one pair.
TUNED_ON = {
    "lung": ("dirlab03", "dirlab05", "dirlab10"),
    "lung-masked": ("dirlab03", "dirlab05", "dirlab10"),
    "brain": ("s1_s2",),
    "multimodal": ("t1_pd",),
    "abdomen-ct": ("ct01_ct02", "ct03_ct04"),
    "abdomen-mr-ct": ("mr01_ct09", "mr02_ct10"),
    "heart": ("patient003", "patient021", "patient043", "patient063", "patient087"),
    "histology": ("kidney_HE_PanCytokeratin", "lung_He_CD31"),
    "resect": ("case02_t1", "case24_t1"),
    "resect-masked": ("case02_t1", "case24_t1"),
    "tumour": ("t1ce_t1ce",),
}
COLUMNS = "before", "after", "median", "log-Jacobian SD", "folded", "flagged", "rank correlation", "CPU s"


class Pair:
    """A pair's images and truth. Scores are landmark errors, or else Dice in per cent."""

    def __init__(self, files, is_masked=False):
        self.id = files.id
        self.images = fixed, _ = [
            medmrf.read_image(path, channels=True) for path in (files.fixed, files.moving)
        ]
        self.mask = medmrf.read_mask(files.fixed_mask, fixed.grid) if is_masked else None
        self.points = self.labels = None
        if files.fixed_points:
            given = zip(self.images, (files.fixed_points, files.moving_points), strict=True)
            self.points = [each.grid.to_world(medmrf.read_points(path, each.grid)) for each, path in given]
        else:
            given = zip(self.images, (files.fixed_labels, files.moving_labels), strict=True)
            self.labels = [
                medmrf.LabelMap(medmrf.read_labels(path).voxels, each.grid) for each, path in given
            ]
        self.before = self.scores(medmrf.Transform.identity(*(each.grid for each in self.images))).mean()

    def scores(self, transform):
        if self.points:
            return np.linalg.norm(transform.to_moving(self.points[0]) - self.points[1], axis=1)
        truth, found = self.labels[0].voxels, transform.to_fixed(self.labels[1]).voxels
        sizes, others, shared = (
            np.bincount(each.ravel(), minlength=256)[1:] for each in (truth, found, truth[truth == found])
        )
        return 200 * shared[sizes > 0] / (sizes + others)[sizes > 0]

    def measure(self, options, settings):
        """Return the figures of COLUMNS."""
        began = time.process_time()
        transform = medmrf.register(*self.images, options, fixed_mask=self.mask, settings=settings)
        seconds = time.process_time() - began
        scores, volumes, correlation = self.scores(transform), transform.jacobian().voxels, np.nan
        if self.points:
            expected = transform.uncertainty()
            correlation = spearmanr(
                interpolate(expected.voxels, expected.grid.to_index(self.points[0])), scores
            )[0]
        spread = np.log(volumes.clip(1e-9)).std()
        flagged = transform.findings.needs_review
        return (
            self.before,
            scores.mean(),
            np.median(scores),
            spread,
            (volumes <= 0).sum(),
            flagged,
            correlation,
            seconds,
        )


def load(data, name, half=None):
    table = medmrf.read_pair_table(data / f"reg-{name.removesuffix('-masked')}" / "pairs.csv")
    chosen = [files for files in table if half is None or (files.id in TUNED_ON[name]) == (half == "tuned")]
    return [Pair(files, name.endswith("-masked")) for files in chosen]


def varied(changes):
    """Return the options and settings that words such as discrete.cell=6 describe."""

    def changed(value, names, new):
        first, *rest = names
        return replace(value, **{first: changed(getattr(value, first), rest, new) if rest else new})

    options, settings = medmrf.RegistrationOptions(), Settings()
    for change in changes:
        path, text = change.split("=")
        if path.startswith("options."):
            options = changed(options, path.split(".")[1:], ast.literal_eval(text))
        else:
            settings = changed(settings, path.split("."), ast.literal_eval(text))
    return options, settings


def main():
    words = parser(__doc__)
    words.add_argument("sets", nargs="*", metavar="SET", help=", ".join(TUNED_ON))
    words.add_argument("--half", choices=["tuned", "held"])
    words.add_argument("--each", action="store_true", help="print each pair too")
    words.add_argument("--vary", nargs="*", action="append")
    arguments, rows = words.parse_args(), []
    for name in arguments.sets or TUNED_ON:
        pairs = load(arguments.data, name, arguments.half)
        for changes in arguments.vary or [[]]:
            figures = {pair.id: pair.measure(*varied(changes)) for pair in pairs}
            groups = {each: [each] for each in figures if arguments.each} | {
                "tuned": [each for each in figures if each in TUNED_ON[name]],
                "held out": [each for each in figures if each not in TUNED_ON[name]],
                "all": [] if arguments.half else list(figures),
            }
            for group, members in groups.items():
                if members:
                    means = np.mean([figures[each] for each in members], axis=0).tolist()
                    rows.append([" ".join([name, *changes]), group, *means])
    print_table(["set", "pairs", *COLUMNS], rows)


if __name__ == "__main__":
    main()
