"""The study's results as Markdown tables."""

import numpy as np
from scipy.stats import ttest_rel

from benchmarks.measuring import print_table
from benchmarks.study_variants import (
    APPEARANCES,
    BASELINE,
    BEST,
    CLOSED_GAP,
    PAPER,
    PAPER_MEASURES,
    STRUCTURES,
    Variant,
    column,
)
from medmrf.evaluation.scores import shown

SUMMARY_MEASURES = {
    "jaccard": ".2f",
    "contour_distance": ".3f",
    "landmark_error": ".3f",
    "pixel_error": ".4f",
}
# Each test is a question, the variant before and the variant after.
COMPARISONS = [
    *(
        (f"loops, {name}", Variant(key, "chains", "zero-one"), Variant(key, "loopy", "zero-one"))
        for key, name in APPEARANCES.items()
    ),
    *(
        (f"contour loss, {name}", Variant(key, "loopy", "zero-one"), Variant(key, "loopy", "contour"))
        for key, name in APPEARANCES.items()
    ),
    ("both, DAISY", Variant("daisy", "chains", "zero-one"), BEST),
    *((f"DAISY over {APPEARANCES[key]}", BEST._replace(appearance=key), BEST) for key in ("sift4", "sift8")),
    ("SVM over softmax", BASELINE, BEST),
]


def print_all(scores, trainings, curves):
    for measure in PAPER_MEASURES:
        _section(f"Our {shown(measure).title('px')}, and the paper's in brackets")
        _print_beside_paper(scores, measure)
    _section("All structures together")
    _print_summaries(scores, trainings)
    _section("Paired t-tests: mean change (two-sided p)")
    _print_tests(scores)
    _section("Solvers")
    _print_solvers(curves)


def _section(title):
    print(f"\n### {title}\n")


def _print_beside_paper(scores, measure):
    decimals = 2 if measure == "contour_distance" else 1

    def cell(variant, structure):
        ours = f"{column(scores[variant], measure, structure).mean():.{decimals}f}"
        if variant not in PAPER:
            return ours
        return f"{ours} ({PAPER[variant][STRUCTURES.index(structure)][PAPER_MEASURES.index(measure)]:.1f})"

    print_table(
        ["model", *(name.replace("_", " ") for name in STRUCTURES)],
        [[variant.title, *(cell(variant, name) for name in STRUCTURES)] for variant in scores],
    )


def _print_summaries(scores, trainings):
    def row(variant):
        own, training = scores[variant], trainings[variant]
        errors = column(own, "pixel_error")
        return [
            variant.title,
            f"{column(own, 'jaccard').mean():.2f}",
            f"{min(column(own, 'jaccard', name).min() for name in STRUCTURES):.0f}",
            f"{column(own, 'landmark_error').mean():.2f}",
            f"{errors.mean():.4f} ± {errors.std(ddof=1):.4f}",
            f"{sum(own['closed'])} of {len(own['closed'])}",
            training["c"] or "",
            round(training["cpu_seconds"]),
        ]

    header = [
        "model",
        "Jaccard %",
        "worst",
        "landmark error px",
        "pixel error",
        "gap closed",
        "C",
        "training CPU-s",
    ]
    print_table(header, map(row, scores))


def _print_tests(scores):
    def cell(before, after, measure):
        old, new = column(scores[before], measure), column(scores[after], measure)
        return f"{(new - old).mean():+{SUMMARY_MEASURES[measure]}} ({ttest_rel(new, old).pvalue:.1g})"

    print_table(
        ["change", "Jaccard %", "contour distance px", "landmark error px", "pixel error"],
        [[name, *(cell(*pair, measure) for measure in SUMMARY_MEASURES)] for name, *pair in COMPARISONS],
    )


def _print_solvers(curves):
    least = np.min([[run["primal"][-1] for run in runs] for runs in curves.values()], axis=0)

    def row(name, runs):
        primal, dual = (np.array([run[curve][-1] for run in runs]) for curve in ("primal", "dual"))
        return [
            name,
            f"{np.sum(primal - dual <= CLOSED_GAP * primal)} of {len(runs)}",
            f"{np.sum(primal - least <= CLOSED_GAP * least)} of {len(runs)}",
            f"{100 * np.mean(primal / least - 1):.2f}",
            f"{100 * np.mean(1 - dual / least):.2f}",
            f"{np.median([run['iterations'] for run in runs]):g}",
            f"{1000 * np.median([run['cpu_seconds'] for run in runs]):.1f}",
        ]

    header = ["gap closed", "least energy found", "energy above it %", "bound below it %"]
    print_table(
        ["solver", *header, "median iterations", "median CPU-ms"], [row(*item) for item in curves.items()]
    )
