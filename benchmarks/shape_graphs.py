"""The 3D shape prior on its learnt sparse graph, on the complete graph, and on a random one of equal size.

    python -m benchmarks.shape_graphs --model benchmarks/results/heart-acdc.medmrf

The model gives the network. The shapes are learnt again from the set's train.csv, once for all graphs.
"""

import time
from dataclasses import replace
from functools import partial
from typing import get_args

import numpy as np

import medmrf
from benchmarks.measuring import RESULTS, parser, print_table, timed
from benchmarks.outlines import load_cases
from medmrf.segmentation.surfaces.correspondence import corresponding_surfaces
from medmrf.segmentation.surfaces.fitting.distances import DistancePrior
from medmrf.segmentation.surfaces.fitting.graphs import Graph, GraphSettings
from medmrf.segmentation.surfaces.learning import model_of
from medmrf.segmentation.surfaces.seed import usual_piece_counts
from medmrf.segmentation.surfaces.slices import straightened_case


def models_by_graph(cases):
    cases = [straightened_case(case) for case in cases]
    piece_counts = usual_piece_counts(cases)
    surfaces = corresponding_surfaces(cases, piece_counts)
    model, template = model_of(cases, surfaces), surfaces.template
    points = template.vertices[template.controls], surfaces.shapes[:, template.controls]
    priors = {graph: DistancePrior.learnt(*points, GraphSettings(graph)) for graph in get_args(Graph)}
    return {graph: replace(model, prior=replace(model.prior, distances=one)) for graph, one in priors.items()}


def measures(model, data_term, case, prediction):
    log_odds = [prediction.log_odds[name].voxels for name in model.structures]
    fit = partial(model.fit, case.image, log_odds, prediction.frame, data_term=data_term)
    outline, seconds = timed(fit, clock=time.process_time)
    pairs = [(outline.masks[name], case.masks[name]) for name in model.structures]
    dice = [200 * (found & true).sum() / (found.sum() + true.sum()) for found, true in pairs]
    gaps = [stage.gap for stage in outline.stages if stage.name.startswith("control points")]
    return [*dice, np.mean(dice), 100 * np.mean(gaps), seconds]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--model", default=RESULTS / "heart-acdc.medmrf", help="a 3D model of the set")
    arguments.add_argument("--set", default="heart-acdc", help="the data set's folder")
    arguments.add_argument("--cases", type=int, help="learn from and score only so many cases")
    options = arguments.parse_args()
    training, test = (
        load_cases(options.data / options.set / table)[: options.cases] for table in ("train.csv", "test.csv")
    )
    network, models = medmrf.load_model(options.model), models_by_graph(training)
    predictions = [network.look(case.image).prediction for case in test]
    rows = []
    for data_term in ("network", "regions"):
        for graph, model in models.items():
            results = [measures(model, data_term, *pair) for pair in zip(test, predictions, strict=True)]
            rows.append(
                [data_term, graph, len(model.prior.distances.edges), *np.mean(results, axis=0).tolist()]
            )
    dice = [f"Dice % {name}" for name in models["sparse"].structures]
    print_table(["data term", "graph", "edges", *dice, "mean", "mean gap %", "CPU s a case"], rows)


if __name__ == "__main__":
    main()
