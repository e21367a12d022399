"""What the segmentation benchmarks share."""

import json
import shutil

import numpy as np
from scipy import ndimage

import medmrf
from benchmarks.measuring import print_table, run_medmrf
from medmrf.runtime.threads import map_in_threads
from medmrf.shapes.geometry import crosses_itself


def load_cases(table):
    return [files.load() for files in medmrf.read_case_table(table)]


def outline_all(model, cases):
    return list(map_in_threads(lambda case: model.segment(case.image), cases))


def segment_by_command(table, model, *arguments):
    """Run `medmrf segment` afresh. Return the scores, each case's result.json and the measured process."""
    out = model.with_name(model.stem + "".join(arguments))
    shutil.rmtree(out, ignore_errors=True)
    run = run_medmrf("segment", table, "--model", model, "-o", out, *arguments)
    results = [json.loads(path.read_text()) for path in sorted(out.glob("*/result.json"))]
    return medmrf.evaluate_files(out, table), results, run


def broken(outline):
    """Tell whether a structure is not in one piece, joined by faces, or a contour crosses itself."""
    if any(ndimage.label(mask)[1] != 1 for mask in outline.masks.values()):
        return True
    return outline.grid.ndim == 2 and any(map(crosses_itself, outline.meshes.values()))


def print_scores(scores):
    summary = scores.summary()
    distances = [name for name in ("contour_distance", "hd95", "landmark_error") if name in scores.measures]
    rows = [
        [
            structure,
            100 * summary[structure, "dice"].mean,
            100 * summary[structure, "jaccard"].mean,
            100 * summary[structure, "jaccard"].worst,
            *(summary[structure, name].mean for name in distances),
        ]
        for structure, measure in summary
        if measure == "dice"
    ]
    rows.append(["mean", *np.mean([row[1:] for row in rows], axis=0).tolist()])
    print_table(
        ["structure", "Dice %", "Jaccard %", "worst", *(f"{name}, {scores.unit}" for name in distances)], rows
    )
    print(f"Pixel error: {summary['', 'pixel_error'].mean:.4f}\n")
