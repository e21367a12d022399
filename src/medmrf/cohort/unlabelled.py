"""Learning from scans that have no truth: first through registration, then from the model's own outlines."""

import logging
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from medmrf.cohort.atlases import Atlases
from medmrf.cohort.codes import Codebook
from medmrf.cohort.votes import FusionSettings
from medmrf.evaluation.outlines import evaluate
from medmrf.imaging.case import Case, LazyCase, LazyCases
from medmrf.imaging.image import Image, LabelMap
from medmrf.registration.options import RegistrationOptions
from medmrf.registration.register import register
from medmrf.registration.transform import Transform
from medmrf.runtime.arrays import Bools
from medmrf.runtime.errors import InputError
from medmrf.runtime.progress import Progress, unwatched
from medmrf.runtime.threads import map_in_threads, map_with_progress
from medmrf.segmentation.appearance.checkpoints import Checkpoint
from medmrf.segmentation.contours.annotations import is_far_outside
from medmrf.segmentation.model import Model
from medmrf.segmentation.options import TrainingOptions
from medmrf.segmentation.outline import Outline
from medmrf.segmentation.selection.checks import FEWEST_CASES
from medmrf.segmentation.training import train

Result = TypeVar("Result")
log = logging.getLogger("medmrf")

FIELD_SIDE = 64  # voxels of a kept field, so that all of them take little memory


@dataclass(frozen=True)
class SelfTrainingSettings:
    ample_cases: int = 12  # with this many labelled ones, a network has nothing to learn from registration
    most_registered: tuple[int, int] = (120, 40)  # unlabelled pictures, and volumes, which take far longer
    most_outlined: int = 200  # and more of these change a model little
    atlases: int = 3  # that vote on each scan
    trusted_dice: float = 0.8  # that fusion must reach on each structure of the labelled cases, to teach
    # A model of so few cases is too sure that what it has not seen is background, and draws too little. This
    # many log-odds, over the number of labelled cases, are added for its outlines to teach: in 2D, and in 3D.
    generosity: tuple[float, float] = (6.0, 3.0)
    kept_share: float = 0.7  # of the model's outlines, the surest


def train_with_unlabelled(
    cases: Sequence[Case],
    unlabelled: Sequence[Case | Image],
    options: TrainingOptions = TrainingOptions(),
    *,
    settings: SelfTrainingSettings = SelfTrainingSettings(),
    progress: Progress = unwatched,
    checkpoints: tuple[Checkpoint | None, Checkpoint | None] = (None, None),
    on_plan: Callable[[dict[str, str]], object] | None = None,
) -> Model:
    """Learn a model from a few labelled scans and many without truth, as `medmrf train` does.

    Parameters
    ----------
    cases, options, progress, on_plan
        As for `train`. Only a network learns from unlabelled scans.
    unlabelled : sequence of Case or Image
        More scans of the same kind. One that cannot be used is named in a warning and left out.
    settings : medmrf.cohort.unlabelled.SelfTrainingSettings, optional
        Its numbers, for experiments. They may change between releases.
    checkpoints : pair of CheckpointFile, optional
        For the first training and for the second.

    Returns
    -------
    Model
        Its ``plan`` says how many scans were used.

    Examples
    --------
    >>> cases = [medmrf.chest_phantom(seed, size=64) for seed in range(5)]
    >>> images, options = [case.image for case in cases[3:]], medmrf.TrainingOptions(steps=20)
    >>> "unlabelled scans" in medmrf.train_with_unlabelled(cases[:3], images, options).plan
    True
    """
    real = LazyCases.of(cases)
    if options.appearance != "network" or not unlabelled or len(real) < FEWEST_CASES:
        return train(real, options, progress=progress, checkpoint=checkpoints[0], on_plan=on_plan)
    if not isinstance(unlabelled, LazyCases):
        unlabelled = [each if isinstance(each, Case) else Case(each) for each in unlabelled]
    scans = _spread(LazyCases.of(unlabelled).entries, settings.most_outlined)
    known, labelled, carried = list(real.entries), real[0], list[LazyCase]()
    if are_few := len(known) < settings.ample_cases:
        most = settings.most_registered[labelled.image.ndim - 2]
        carried = _by_registration(known, _spread(scans, most), settings, progress)
    first = train(
        LazyCases([*known, *carried]), options, progress=progress, checkpoint=checkpoints[0], on_plan=on_plan
    )

    teach = partial(_generous_outline, first, are_few * settings.generosity[first.ndim - 2] / len(known))
    found = _each(
        lambda scan: _outlined(scan, teach, labelled), scans, "Outlining unlabelled scans", progress
    )
    surest = [
        case
        for _, case in sorted(found, key=lambda each: -each[0])[: round(settings.kept_share * len(found))]
    ]
    if not surest:
        return first
    again = replace(options, kinds=first.kinds | dict(options.kinds))
    # A network that starts anew does not keep what the first had learnt by heart from a few cases.
    if not are_few:
        again = replace(again, start_from=first, steps=options.steps and max(options.steps // 4, 1))
    model = train(LazyCases([*known, *surest]), again, progress=progress, checkpoint=checkpoints[1])
    used = f"{len(carried)} of {len(unlabelled)} through registration, then {len(surest)} by their outlines"
    return replace(model, plan=model.plan | {"unlabelled scans": used})


def _generous_outline(model: Model, added: float, image: Image) -> Outline:
    look = model.look(image)
    log_odds = {name: own.with_voxels(own.voxels + added) for name, own in look.prediction.log_odds.items()}
    return replace(look, prediction=replace(look.prediction, log_odds=log_odds)).outline()


def _spread(entries: Sequence[LazyCase], most: int) -> list[LazyCase]:
    return [entries[n] for n in np.linspace(0, len(entries) - 1, min(most, len(entries))).round().astype(int)]


def _each(
    work: Callable[[LazyCase], Result | None], scans: Sequence[LazyCase], task: str, progress: Progress
) -> list[Result]:
    def attempt(scan: LazyCase) -> Result | None:
        try:
            return work(scan)
        except InputError as error:
            log.warning("The unlabelled scan %s is left out: %s", scan.id, error)
            return None

    return [one for one in map_with_progress(attempt, scans, task, progress) if one is not None]


def _by_registration(
    known: Sequence[LazyCase], scans: Sequence[LazyCase], settings: SelfTrainingSettings, progress: Progress
) -> list[LazyCase]:
    """Fuse labels onto the scans if that proves accurate, or else bend labelled cases into their shapes."""
    fusion, labelled, task = (
        FusionSettings(most_atlases=settings.atlases),
        known[0].load(),
        "Registering unlabelled scans",
    )
    if not labelled.landmarks and _fusion_dice(known, fusion) >= settings.trusted_dice:
        atlases = Atlases(LazyCases(known), settings=fusion)
        return [
            case
            for _, case in _each(
                lambda scan: _outlined(scan, atlases.segment, labelled), scans, task, progress
            )
        ]
    return _each(lambda scan: _bent(known[scans.index(scan) % len(known)], scan), scans, task, progress)


def _fusion_dice(known: Sequence[LazyCase], fusion: FusionSettings) -> float:
    """Return the worst structure's mean Dice when some labelled cases are each outlined from the others."""

    def scored(one: LazyCase) -> tuple[Outline, Case]:
        others, case = LazyCases([other for other in known if other is not one]), one.load()
        return Atlases(others, settings=fusion).segment(case.image), case

    try:
        outlines, cases = zip(*map_in_threads(scored, _spread(known, FEWEST_CASES)), strict=True)
    except InputError:  # Cases that label different structures are no atlases.
        return 0.0
    scores = evaluate(outlines, cases)
    return min(scores.mean("dice", name) for name in cases[0].masks)


def _outlined(scan: LazyCase, segment: Callable[[Image], Outline], like: Case) -> tuple[float, LazyCase]:
    """Return an outline's expected accuracy, and the scan with it as truth of the sort that `like` has."""
    image = scan.load().image
    if not np.isfinite(image.voxels).all() or image.voxels.min() == image.voxels.max():
        raise InputError("it is blank, or holds NaN")
    outline = segment(image)
    landmarks = {name: points for name, points in outline.landmarks.items() if name in like.landmarks}
    if any(is_far_outside(points, image.grid) for points in landmarks.values()):
        raise InputError("its landmarks were found far outside it")
    packed = {
        name: zlib.compress(np.packbits(mask).data, 1) for name, mask in outline.masks.items() if like.masks
    }
    shape, values = image.grid.shape, dict(like.label_values)

    def load() -> Case:
        masks = {name: _unpacked(bits, shape) for name, bits in packed.items()}
        return Case(scan.load().image, landmarks, masks, values, scan.id, scan.patient)

    return outline.confidence, LazyCase(scan.id, scan.patient, load, is_derived=True)


def _unpacked(packed: bytes, shape: tuple[int, ...]) -> Bools:
    return (
        np.unpackbits(np.frombuffer(zlib.decompress(packed), np.uint8), count=np.prod(shape)).reshape(shape)
        > 0
    )


def _bent(source: LazyCase, scan: LazyCase) -> LazyCase | None:
    """Make a new training pair: a labelled case in the shape of an unlabelled one. Its truth stays exact."""
    image, case = scan.load().image, source.load()
    spacing = float(np.max(image.grid.spacing * image.grid.shape)) / FIELD_SIDE
    transform = register(image, case.image, RegistrationOptions(field_spacing_mm=spacing))
    marks = (transform.to_fixed(case.image.grid.to_world(points)) for points in case.landmarks.values())
    is_cut_off = any(is_far_outside(image.grid.to_index(points), image.grid) for points in marks)
    if transform.findings is None or transform.findings.needs_review or is_cut_off:
        return None
    name = f"{source.id} shaped as {scan.id}"
    return LazyCase(name, scan.patient, partial(_warped, source, transform, name), is_derived=True)


def _warped(source: LazyCase, transform: Transform, name: str) -> Case:
    case, codebook = source.load(), Codebook()
    own, grid = case.image.grid, transform.fixed_grid
    layers: Mapping[str, Bools] = case.masks if case.ignored is None else {**case.masks, "": case.ignored}
    codes = transform.to_fixed(LabelMap(codebook.encoded(layers, own.shape), own)).voxels
    return Case(
        transform.to_fixed(case.image, labels=False),
        {
            key: grid.to_index(transform.to_fixed(own.to_world(points)))
            for key, points in case.landmarks.items()
        },
        codebook.decoded(codes, list(case.masks)),
        case.label_values,
        name,
        source.patient,
        None if case.ignored is None else codebook.decoded(codes, [""])[""],
    )
