"""The study of Boussaid and Kokkinos (CVPR 2014) on the SCR chest radiographs.

Each model and each result is kept in the output folder, so a run that is stopped goes on where it was.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import study_plots, study_tables
from benchmarks.measuring import RESULTS, parser
from benchmarks.study_variants import BASELINE, BEST, CLOSED_GAP, VARIANTS
from medmrf.evaluation.outlines import evaluate
from medmrf.files.atomic import replacing_file
from medmrf.files.stored.models import load_model, save_model
from medmrf.files.tables.cases import read_case_table
from medmrf.runtime.threads import limit_threads, map_in_threads
from medmrf.segmentation.options import TrainingOptions
from medmrf.segmentation.training import train
from medmrf.solvers.message_passing.admm import ADMM
from medmrf.solvers.message_passing.subgradient import Subgradient
from medmrf.solvers.message_passing.trws import TRWS
from medmrf.solvers.solve import solve

# Chosen on train.csv with DAISY and loops: the first by cross-validation, the second on one fold.
SHARED_C = {"zero-one": 0.01, "contour": 0.16}
ITERATIONS = 100  # as in the paper's Figure 3
CURVE_CASES = 40
# The paper's ρ is 1, but the scale of its energies is not known, so a tenth of that runs too.
SOLVERS = {
    "TRW-S": TRWS(ITERATIONS, CLOSED_GAP),
    "ADMM, ρ = 1": ADMM(ITERATIONS, CLOSED_GAP, penalty=1.0),
    "ADMM, ρ = 0.1": ADMM(ITERATIONS, CLOSED_GAP, penalty=0.1),
    "subgradient, by position": Subgradient(ITERATIONS, CLOSED_GAP, multipliers="positions"),
    "subgradient, by label": Subgradient(ITERATIONS, CLOSED_GAP, multipliers="labels"),
}


class Study:
    def __init__(self, data, folder, cases, cross_validate):
        self._folder, self._c = folder, {} if cross_validate else SHARED_C
        self._train, self._test = (
            [files.load() for files in read_case_table(data / "chest-scr" / table)[:cases]]
            for table in ("train.csv", "test.csv")
        )

    def training(self, variant):
        """Train a variant, and return its C and CPU time."""
        return self._kept(f"{variant.key}-training", lambda: self._learn(variant))

    def scores(self, variant):
        def score():
            outlines = list(map_in_threads(self._model(variant).segment, [case.image for case in self._test]))
            closed = [bool(outline.search.gap <= CLOSED_GAP) for outline in outlines]
            return evaluate(outlines, self._test).as_dict() | {"closed": closed}

        return self._kept(f"{variant.key}-scores", score)

    def curves(self):
        """Run each solver on the energies that the best variant minimises in its windows."""

        def run():
            model, runs = self._model(BEST), {name: [] for name in SOLVERS}
            for case in self._test[:CURVE_CASES]:
                look = model.look(case.image)
                look.outline()
                energy = look.prediction.memo["landmarks"].energy
                for name, method in SOLVERS.items():
                    runs[name].append(_curves_of(energy, method))
            return runs

        return self._kept("curves", run)

    def _learn(self, variant):
        tasks = []
        options = TrainingOptions(
            variant.appearance,
            graph=variant.graph,
            learner="svm" if variant.loss else "softmax",
            loss=variant.loss or "contour",
            svm_c=self._c.get(variant.loss),
        )
        began = time.process_time()
        model = train(self._train, options, progress=lambda task, *_: tasks.append(task))
        seconds = time.process_time() - began
        save_model(model, self._folder / f"{variant.key}.medmrf")
        return {"c": float(tasks[-1].rpartition("C = ")[2]) if variant.loss else None, "cpu_seconds": seconds}

    def _model(self, variant):
        self.training(variant)
        return load_model(self._folder / f"{variant.key}.medmrf")

    def _kept(self, name, compute):
        path = self._folder / f"{name}.json"
        if not path.exists():
            result = compute()
            with replacing_file(path) as partial:
                partial.write_text(json.dumps(result))
            print(f"finished {name}", file=sys.stderr, flush=True)
        return json.loads(path.read_text())


def _curves_of(energy, method):
    began = time.process_time()
    solution = solve(energy, method)
    seconds, iterations = time.process_time() - began, len(solution.energy_curve)
    primal, dual = np.pad(
        [solution.energy_curve, solution.bound_curve], ((0, 0), (0, ITERATIONS - iterations)), "edge"
    )
    return {
        "primal": primal.tolist(),
        "dual": dual.tolist(),
        "iterations": iterations,
        "cpu_seconds": seconds,
    }


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--out", type=Path, default=RESULTS / "study", help="folder of results and plots")
    arguments.add_argument("--cases", type=int, help="take only this many of each table, for a trial")
    arguments.add_argument("--cross-validate", action="store_true", help="let each variant choose its own C")
    arguments.add_argument("--threads", type=int)
    chosen = arguments.parse_args()
    folder = chosen.out / f"{chosen.cases or 'all'}-cases-{'own' if chosen.cross_validate else 'shared'}-c"
    folder.mkdir(parents=True, exist_ok=True)
    with limit_threads(chosen.threads):
        study = Study(chosen.data, folder, chosen.cases, chosen.cross_validate)
        scores = {variant: study.scores(variant) for variant in [*VARIANTS, BASELINE]}
        trainings = {variant: study.training(variant) for variant in scores}
        curves = study.curves()

    study_tables.print_all(scores, trainings, curves)
    study_plots.draw_boxes(scores, folder / "study-scores.png")
    study_plots.draw_curves(curves, folder / "study-curves.png")


if __name__ == "__main__":
    main()
