"""A prior must earn its place: trying weights on cases that the appearance has not seen."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from medmrf.imaging.case import Case
from medmrf.runtime.arrays import Bools, Floats
from medmrf.runtime.progress import Progress
from medmrf.segmentation.contours.prior import ContourPrior
from medmrf.segmentation.masks.unaided import PieceRule, thresholded
from medmrf.segmentation.model import CachedCosts, Model
from medmrf.segmentation.selection.held_out import HeldOut
from medmrf.segmentation.stages import Prior, Query, StructureFit
from medmrf.segmentation.surfaces.prior import SurfacePrior
from medmrf.segmentation.voxels.prior import VoxelPrior
from medmrf.shapes.mesh import Mesh
from medmrf.shapes.raster import fill

Scores = dict[str, Floats]
"""For each structure and case: a score under each weight of its kind, then as free under both piece rules."""


@dataclass(frozen=True)
class WeightSelection:
    """Each kind's first weight is its default, and all kinds have as many. Differences are in Dice."""

    shape: tuple[float, ...] = (1.0, 0.3, 3.0, 10.0, 0.0)  # with the last, the appearance decides the mask
    free: tuple[float, ...] = (0.1, 0.5, 0.0, 1.0, 2.0)  # edges cost small and thin pieces dearly
    points: tuple[float, ...] = (0.1, 0.01, 0.03, 0.3, 1.0)
    least_gain: float = 0.001  # for which a default is given up; it must also exceed its standard error
    tolerance: float = 0.004  # that a shape prior may lose on one case, and less on more, and still be heeded
    wall_worth: float = 0.002  # and this much more if it keeps a wall closed, which Dice hardly sees
    misfit: float = 0.05  # a shape that loses this much does not follow its structure, which is then free
    pieces_gain: float = 0.01  # for which a structure is freed from its usual number of pieces
    least_dice: float = 0.3  # an appearance that scores less says nothing about the prior

    def defaults(self, kinds: Mapping[str, str]) -> dict[str, float]:
        return {name: getattr(self, kind)[0] for name, kind in kinds.items()}

    def scores(self, model: Model, held_out: HeldOut, progress: Progress) -> Scores:
        found = held_out.each(model, self._scores, "Weighing priors", progress)
        return {
            name: np.array(own)
            for name in model.kinds
            if (own := [one[name] for one in found if name in one])
        }

    def _scores(self, look: CachedCosts, case: Case) -> dict[str, list[float]]:
        model, trials = look.model, []
        for place in range(len(self.shape)):
            weights = {name: getattr(self, kind)[place] for name, kind in model.kinds.items()}
            trials.append(look.fit(Query(weights=weights)).structures)
        scores = {}
        for name, kind in model.kinds.items():
            own = [trial[name] for trial in trials]
            if kind == "points" and name in case.landmarks:
                world, truth = case.image.grid.to_world, case.landmarks[name]
                scores[name] = [
                    -np.linalg.norm(world(np.asarray(one.landmarks)) - world(truth), axis=1).mean()
                    for one in own
                ]
            elif name in look.prediction.log_odds and (mask := _truth(case, name)).any():
                for count in (_piece_rules(model)[name].count, None):
                    own.append(
                        thresholded(look.prediction.log_odds[name], case.image.grid, PieceRule(count))[0]
                    )
                scores[name] = _dice(own, mask, case.ignored)
        return scores

    def chosen(self, model: Model, scores: Scores, fixed: Collection[str]) -> Model:
        """Return the model with the best weights. Shapes that are not `fixed` may become free."""
        weights, rules, freed = dict(model.prior_weights), _piece_rules(model), {}
        if points := [name for name in scores if model.kinds[name] == "points"]:
            # One weight serves all points, since each has too few errors to choose by.
            best = self.points[self._best(np.vstack([scores[name] for name in points]), 0)]
            weights |= {name: best for name, kind in model.kinds.items() if kind == "points"}
        unlearnt = {n for n in scores if n not in points and scores[n][:, -1].mean() < self.least_dice}
        model = replace(model, priors=tuple(_never_empty(prior, unlearnt) for prior in model.priors))
        scores = {
            n: own
            for n, own in scores.items()
            if n not in points and own.mean(axis=0).max() >= self.least_dice
        }
        for name in [name for name in scores if model.kinds[name] == "free"]:
            weights[name] = self.free[self._best(scores[name][:, :-2], self.least_gain)]
            freed[name] = self._piece_rule(rules[name], scores[name])
        for prior in model.priors:
            shapes = [name for name in prior.landmark_counts if name in scores]
            if not shapes:
                continue
            # What suits a prior's structures together is the default for each.
            usual = self._best(np.vstack([scores[name][:, :-3] for name in shapes]), self.least_gain)
            best_of = {name: self._best(scores[name][:, :-3], self.least_gain, usual) for name in shapes}
            losses = {
                name: scores[name][:, -3:].mean(axis=0) - scores[name][:, best].mean()
                for name, best in best_of.items()
            }
            cases = min(len(scores[name]) for name in shapes)
            has_wall = isinstance(prior, SurfacePrior) and bool(prior.topology.walls(prior.template))
            allowed = self.tolerance / cases**0.5 + self.wall_worth * has_wall
            has_earned = np.mean([loss[:2].max() for loss in losses.values()]) <= allowed
            for name, (alone, *as_free) in losses.items():
                weights[name] = self.shape[best_of[name] if has_earned or alone <= 0 else -1]
                is_misfit = max(as_free) > min(self.misfit, max(alone, 0) + self.pieces_gain)
                if is_misfit and cases > 1 and name not in fixed:
                    weights[name], freed[name] = 0.0, self._piece_rule(rules[name], scores[name])
        return _with_free(replace(model, prior_weights=weights), freed)

    def _best(self, scores: Floats, least_gain: float, default: int = 0) -> int:
        """Return the column that beats the default by most, beyond the doubt, or else the default."""
        gains = scores - scores[:, [default]]
        doubts = gains.std(axis=0, ddof=1) / len(gains) ** 0.5 if len(gains) > 1 else np.abs(gains[0]) / 2
        sure = gains.mean(axis=0) - doubts
        return int(sure.argmax()) if sure.max() > least_gain else default

    def _piece_rule(self, rule: PieceRule, scores: Floats) -> PieceRule:
        usual, all_pieces = scores[:, -2:].mean(axis=0)
        return PieceRule(None if all_pieces > usual + self.pieces_gain else rule.count)


def _piece_rules(model: Model) -> dict[str, PieceRule]:
    free = [prior.pieces for prior in model.priors if isinstance(prior, VoxelPrior)]
    return model.mask_rules.pieces | {name: rule for pieces in free for name, rule in pieces.items()}


def _never_empty(prior: Prior, unlearnt: set[str]) -> Prior:
    """Where the appearance has not learnt a contour's region, its silence does not show absence."""
    if isinstance(prior, ContourPrior) and unlearnt & set(prior.parts.regions):
        return replace(prior, empty_overlap=0.0)
    return prior


def _with_free(model: Model, rules: dict[str, PieceRule]) -> Model:
    """Make some structures free. A prior that has others too, or that finds the pose, keeps them hidden."""
    kinds = model.kinds | dict.fromkeys(rules, "free")
    free = {name: rule for name, rule in (_piece_rules(model) | rules).items() if kinds[name] == "free"}
    priors: list[Prior] = [
        one for one in model.priors if one.landmark_unaries or set(one.landmark_counts) - set(free)
    ]
    shapes = {name: rule for name, rule in model.mask_rules.pieces.items() if name not in free}
    return replace(
        model,
        kinds=kinds,
        priors=(*priors, *[VoxelPrior(free)] * bool(free)),
        mask_rules=replace(model.mask_rules, pieces=shapes),
    )


def _truth(case: Case, name: str) -> Bools:
    if name not in case.masks and name in case.landmarks and case.image.ndim == 2:
        return fill(Mesh.polygon(case.landmarks[name]), case.image.grid.shape)
    return case.masks.get(name, np.zeros(0, bool))


def _dice(trials: Sequence[StructureFit], truth: Bools, ignored: Bools | None) -> list[float]:
    size, scores = np.count_nonzero(truth), []
    for one in trials:
        mask = np.asarray(one.mask) if ignored is None else np.asarray(one.mask) & ~ignored[one.box]
        scores.append(float(2 * np.count_nonzero(mask & truth[one.box]) / (size + np.count_nonzero(mask))))
    return scores
