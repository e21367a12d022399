"""From labelled cases to a model: learn the priors, then the appearance, then what a normal fit is."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module

import numpy as np

from medmrf.imaging.case import Case
from medmrf.runtime.arrays import Bools
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_in_threads
from medmrf.segmentation.appearance.learning import Learnt, TrainingTask, patient_groups
from medmrf.segmentation.appearance.planning.configurations import plan_sampling
from medmrf.segmentation.appearance.samples import prepare_samples
from medmrf.segmentation.checkpoints import Checkpoint
from medmrf.segmentation.contours.learning import learn_contours, with_springs
from medmrf.segmentation.model import Model
from medmrf.segmentation.options import APPEARANCES, TrainingOptions
from medmrf.segmentation.quality.assessment import Calibration, Quality
from medmrf.segmentation.stages import Prior, Query
from medmrf.segmentation.surfaces.learning import learn_surface_model

FEWEST_CASES = 3  # two to have a variance, and one to hold out


def train(
    cases: Sequence[Case],
    options: TrainingOptions | None = None,
    *,
    progress: Progress = unwatched,
    checkpoint: Checkpoint | None = None,
    on_plan: Callable[[dict[str, str]], object] | None = None,
) -> Model:
    """Learn a model from landmarks where the cases have them, and else from their masks.

    Parameters
    ----------
    cases
        Three or more labelled images of one dimension.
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
    cases = [case if case.id else replace(case, id=f"number {i}") for i, case in enumerate(cases, 1)]
    _check(cases, options)
    prior: Prior
    if cases[0].image.ndim == 2:
        contours = learn_contours(cases, options, progress)
        prior, quality, is_complete = contours.prior, Quality(landmark_exponent=0.15), contours.is_shown
        plan = plan_sampling(cases, contours.prior.regions, contours=contours, progress=progress)
    else:
        surfaces = learn_surface_model(cases, progress)
        prior = replace(surfaces.prior, data_term="regions" if options.appearance == "regions" else "network")
        is_complete = np.array([all(mask.any() for mask in case.masks.values()) for case in cases])
        quality, is_complete = surfaces.quality, is_complete | ~is_complete.any()
        plan = plan_sampling(cases, tuple(prior.landmark_counts), progress=progress)
    if options.start_from is not None:
        plan = plan._replace(normalisation=plan.normalisation.ordered_as(options.start_from.normalisation))
    structures, is_held_out = tuple(prior.landmark_counts), hold_out(cases, is_complete, options.seed)
    label_values = {} if plan.contour_regions else _label_values(cases, structures)

    learner, described = (
        import_module(APPEARANCES[options.appearance].module),
        {"values": plan.normalisation.describe()},
    )
    chosen, costs = learner.describe(plan, options) if hasattr(learner, "describe") else ({}, {})
    described |= chosen
    if on_plan:
        on_plan(described | costs)
    samples = prepare_samples(cases, plan, is_held_out, progress)
    task = TrainingTask(samples, plan, prior, options, progress, checkpoint)
    validation, final = learner.learn(task)

    def model_with(learnt: Learnt, quality: Quality) -> Model:
        predictor, own = with_springs(plan.predictor, prior, learnt.parts, quality.thresholds)
        return Model(
            structures,
            plan.regions,
            label_values,
            plan.normalisation,
            predictor,
            learnt.appearance,
            (own,),
            quality,
            described,
        )

    unseen = [cases[number].image for number in np.flatnonzero(is_held_out & is_complete).tolist()]
    look = model_with(validation, quality).look
    fits = list(map_in_threads(lambda image: look(image).fits(Query()), unseen))
    return model_with(final, quality.calibrated(fits, Calibration()))


def hold_out(cases: Sequence[Case], is_fit: Bools, seed: int, share: float = 0.15, most: int = 16) -> Bools:
    """Choose whole patients to calibrate on.

    Only the cases that are fit for it count. `most` is enough for a median and a deviation.
    """
    patients = patient_groups([case.patient for case in cases])
    wanted = min(max(round(share * len(cases)), 1), most)
    is_held_out = np.zeros(len(cases), bool)
    candidates = np.random.default_rng(seed).permutation(np.unique(patients[is_fit]))
    sizes = np.array([np.count_nonzero(patients == patient) for patient in candidates])
    # A patient with many of the cases would leave too few to learn from.
    for patient in candidates[sizes <= max(sizes.min(), len(cases) / 3)][: len(set(patients)) - 1]:
        if np.count_nonzero(is_held_out & is_fit) < wanted:
            is_held_out |= patients == patient
    return is_held_out


def _label_values(cases: Sequence[Case], structures: Sequence[str]) -> dict[str, int]:
    """Return each structure's value, if all structures came from label maps."""
    values: dict[str, int] = {}
    for case in cases:
        for name, value in case.label_values.items():
            if values.setdefault(name, int(value)) != value:
                raise InputError(
                    f"case {case.id}: {name} has the label {value}, but {values[name]} in others"
                )
    return {name: values[name] for name in structures} if set(structures) <= set(values) else {}


def _check(cases: Sequence[Case], options: TrainingOptions) -> None:
    if len(cases) < FEWEST_CASES:
        raise InputError(f"training needs at least {FEWEST_CASES} cases, but there are {len(cases)}")
    ndim = cases[0].image.ndim
    if options.appearance not in (
        fit := [name for name, one in APPEARANCES.items() if ndim in one.dimensions]
    ):
        raise InputError(f"{ndim}D images take the appearance {', '.join(fit)}, not {options.appearance}")
    if ndim == 3 and options.open_structures:
        raise InputError("only the contours of a 2D model can be open")
    if (earlier := options.start_from) is not None:
        try:
            if earlier.ndim != ndim:
                raise InputError(f"that is {earlier.ndim}D")
            earlier.normalisation.matched(cases[0].image)
        except InputError as error:
            raise InputError(f"case {cases[0].id} does not suit the earlier model: {error}") from error
    for case in cases:
        voxels = case.image.voxels
        if case.image.ndim != ndim:
            raise InputError(f"case {case.id} is {case.image.ndim}D, but case {cases[0].id} is {ndim}D")
        if not case.landmarks and not case.masks:
            raise InputError(f"case {case.id} has neither landmarks nor masks")
        if ndim == 3 and not case.masks:
            raise InputError(f"case {case.id} has no masks, and a 3D model is learnt from masks")
        if not np.isfinite([voxels.min(), voxels.max()]).all():
            raise InputError(f"case {case.id}: the image holds NaN or infinite values")
        if voxels.min() == voxels.max():
            raise InputError(f"case {case.id}: the image is blank")
