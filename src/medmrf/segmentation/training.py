"""From labelled cases to a model: choose the kinds, learn the priors and the appearance, then weigh them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from medmrf.imaging.case import Case, LazyCases
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.segmentation.appearance.checkpoints import Checkpoint
from medmrf.segmentation.appearance.coarse_to_fine import CoarseToFine
from medmrf.segmentation.appearance.given import GivenAppearance, GivenPredictor
from medmrf.segmentation.appearance.learning import Learnt, TrainingTask
from medmrf.segmentation.appearance.plan import each_case
from medmrf.segmentation.appearance.planning.configurations import plan_sampling
from medmrf.segmentation.appearance.planning.survey import Survey
from medmrf.segmentation.appearance.samples import prepare_samples
from medmrf.segmentation.contours.pose_search import PoseSearch
from medmrf.segmentation.contours.prior import ContourPrior
from medmrf.segmentation.model import CachedCosts, Model
from medmrf.segmentation.options import APPEARANCES, TrainingOptions
from medmrf.segmentation.preprocessing import Normalisation
from medmrf.segmentation.quality.assessment import Quality
from medmrf.segmentation.quality.calibration import Calibration, Trial, true_layout
from medmrf.segmentation.quality.layout import Layout, LayoutSettings
from medmrf.segmentation.selection.checks import check_count, checked_survey, shared_label_values, with_ids
from medmrf.segmentation.selection.held_out import HeldOut, hold_out
from medmrf.segmentation.selection.kinds import KindSettings, choose_kinds, describe_kinds
from medmrf.segmentation.selection.priors import LearntPriors, PriorLearner
from medmrf.segmentation.selection.weights import WeightSelection
from medmrf.segmentation.stages import Predictor, Query


def train(
    cases: Sequence[Case],
    options: TrainingOptions | None = None,
    *,
    progress: Progress = unwatched,
    checkpoint: Checkpoint | None = None,
    on_plan: Callable[[dict[str, str]], object] | None = None,
) -> Model:
    """Learn a model. Each structure gets a kind, and a prior of the weight that held-out cases favour.

    Parameters
    ----------
    cases
        Three or more labelled images of one dimension. Two will do if all structures are free.
    options
        The options of `medmrf train`. The same cases and options give the same model.
    progress
        Gets a task's name, the steps done and the steps in all.
    checkpoint
        With a `CheckpointFile`, an interrupted run goes on from its last saved step.
    on_plan
        Gets the plan before the appearance is learnt, with estimates of time and memory, as lines by name.

    Returns
    -------
    Model
        The appearance, the priors, and what a normal fit is.

    References
    ----------
    Boussaid and Kokkinos, CVPR 2014, for contours; Besbes, Komodakis, Langs and Paragios, CVPR 2009, for
    surfaces.

    Examples
    --------
    >>> cases = [medmrf.chest_phantom(seed, size=64) for seed in range(3)]
    >>> medmrf.train(cases, medmrf.TrainingOptions(steps=2)).structures[:3]
    ('right_lung', 'left_lung', 'heart')
    """
    options = options or TrainingOptions()
    cases = with_ids(LazyCases.of(cases))
    survey = checked_survey(cases, options, progress)
    chosen = choose_kinds(survey, options, KindSettings())
    kinds = {name: kind for name, (kind, _) in chosen.items()}
    check_count(len(cases), kinds)
    regions = tuple(name for name, kind in kinds.items() if kind != "points")
    label_values = shared_label_values(survey, regions)
    priors = PriorLearner(cases, survey, kinds, options, progress).learn(bool(label_values))

    def announce(lines: dict[str, str]) -> None:
        if on_plan:
            on_plan(describe_kinds(chosen) | lines)

    if options.appearance == "given":
        unseen, appearance = _take_given(survey, priors, announce)
    else:
        unseen, appearance = _learn_appearance(
            cases, survey, kinds, priors, options, progress, checkpoint, announce
        )

    selection, held_out = WeightSelection(), HeldOut(cases.subset(unseen))
    model = Model(
        kinds,
        regions,
        label_values,
        appearance.normalisation,
        appearance.predictor,
        appearance.validation.appearance,
        priors.priors,
        _first_quality(survey, priors),
        priors.rules,
        selection.defaults(kinds),
    )
    model = _with(model, appearance.validation)
    if options.appearance != "regions":
        fixed = [
            name
            for name in kinds
            if name in options.kinds or (survey.ndim == 2 and survey.has_contours(name))
        ]
        model = selection.chosen(model, selection.scores(model, held_out, progress), fixed)

    quality = calibrated(model, cases, held_out, progress)
    chosen |= {
        name: ("free", "better without a template on held-out cases")
        for name in kinds
        if model.kinds[name] != kinds[name]
    }
    plan = describe_kinds(chosen, model.prior_weights) | appearance.plan
    return _with(replace(model, quality=quality, plan=plan), appearance.final)


class _Appearance(NamedTuple):
    normalisation: Normalisation
    predictor: Predictor
    validation: Learnt
    final: Learnt
    plan: dict[str, str]


def _learn_appearance(
    cases: LazyCases,
    survey: Survey,
    kinds: Mapping[str, str],
    priors: LearntPriors,
    options: TrainingOptions,
    progress: Progress,
    checkpoint: Checkpoint | None,
    announce: Callable[[dict[str, str]], None],
) -> tuple[list[int], _Appearance]:
    """Return the numbers of the cases that the validation appearance has not seen, and the appearances."""
    regions = [name for name, kind in kinds.items() if kind != "points"]
    free = [name for name in regions if kinds[name] == "free"]
    plan = plan_sampling(survey, regions, free, priors.contours, priors.points)
    if options.start_from is not None:
        plan = plan._replace(normalisation=plan.normalisation.ordered_as(options.start_from.normalisation))
    is_complete = (
        priors.contours.is_shown
        if priors.contours
        else np.array([all(c.extents.values()) for c in survey.cases])
    )
    is_complete = is_complete & cases.is_real if (is_complete & cases.is_real).any() else cases.is_real
    is_held_out = hold_out(cases, is_complete, options.seed)
    learner = import_module(APPEARANCES[options.appearance].module)
    described, costs = learner.describe(plan, options) if hasattr(learner, "describe") else ({}, {})
    described = {"values": plan.normalisation.describe()} | described
    announce(described | costs)
    samples = prepare_samples(cases, plan, is_held_out, progress)
    validation, final = learner.learn(
        TrainingTask(samples, plan, priors.priors[0], options, progress, checkpoint)
    )
    unseen = np.flatnonzero(is_held_out & is_complete).tolist()
    return unseen, _Appearance(plan.normalisation, plan.predictor, validation, final, described)


def _take_given(
    survey: Survey, priors: LearntPriors, announce: Callable[[dict[str, str]], None], most: int = 32
) -> tuple[list[int], _Appearance]:
    """Nothing is learnt, so all cases with probabilities can weigh the priors: the `most` that is of use."""
    numbers = [number for number, case in enumerate(survey.cases) if case.has_probabilities]
    if not numbers:
        raise InputError("the appearance given needs probabilities for some of the cases, and none has any")
    given, predictor = Learnt(GivenAppearance()), GivenPredictor.of(survey.ndim, priors.contours)
    announce(described := {"appearance": "given by another program"})
    return numbers[:: -(-len(numbers) // most)], _Appearance(
        Normalisation(), predictor, given, given, described
    )


def _with(model: Model, learnt: Learnt) -> Model:
    """Give a model an appearance, any springs that were learnt with it, and its pose search's threshold."""

    def updated(part: Any) -> Any:
        if isinstance(part, CoarseToFine | GivenPredictor):
            return replace(part, coarse=updated(part.coarse))
        if isinstance(part, PoseSearch):
            part = replace(part, worst_normal_misfit=model.quality.thresholds.get("coarse_misfit"))
        return (
            replace(part, parts=learnt.parts)
            if learnt.parts and isinstance(part, PoseSearch | ContourPrior)
            else part
        )

    priors = tuple(map(updated, model.priors))
    return replace(model, appearance=learnt.appearance, predictor=updated(model.predictor), priors=priors)


def calibrated(model: Model, cases: LazyCases, held_out: HeldOut, progress: Progress) -> Quality:
    """Learn what is normal: how the organs lie in all cases, and how well the unseen are outlined."""

    def trial(look: CachedCosts, case: Case) -> Trial:
        return Trial.of(look.fit(Query(weights=model.prior_weights)), case)

    shapes, settings = [name for name, kind in model.kinds.items() if kind == "shape"], LayoutSettings()
    sample = cases[:: -(-len(cases) // settings.most_cases)]
    layouts = each_case(lambda _, case: true_layout(case, shapes), sample, "Measuring layouts", progress)
    quality = replace(model.quality, layout=Layout.learnt(shapes, layouts, settings))
    return Calibration().calibrated(
        quality, model.regions, held_out.each(model, trial, "Calibrating", progress)
    )


def _first_quality(survey: Survey, priors: LearntPriors) -> Quality:
    if survey.ndim == 2:
        return Quality(landmark_exponent=0.15)
    sizes = {name: [extent.size for extent in survey.extents(name)] for name in priors.rules.pieces}
    return Quality(
        volume_ranges_mm3={name: (min(own), max(own)) for name, own in sizes.items()}, least_overlap=0.7
    )
