"""Choosing each channel's normalisation, which means knowing a CT."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from medmrf.imaging.image import COLOURS
from medmrf.runtime.errors import InputError
from medmrf.segmentation.appearance.planning.survey import CaseSurvey
from medmrf.segmentation.preprocessing import Normalisation


@dataclass(frozen=True)
class CtSettings:
    air_hu: float = -800  # unnamed scans are CT when each holds values this low,
    range_hu: tuple[float, float] = (-1300, 3300)  # and the structures' window lies within this
    clipped_share: float = 0.01  # or when so many voxels of each have the same negative least value,
    narrowest_hu: float = 80  # and the values span this much; a brain window does
    margin_hu: float = 150  # beyond the structures' own values, so that the surroundings show
    widest_hu: tuple[float, float] = (-1000, 1500)  # the window where there are no masks to go by


def plan_normalisation(surveys: Sequence[CaseSurvey], z_scores: bool, settings: CtSettings) -> Normalisation:
    """Take the channels that all cases share. Pictures of which some are grey are all seen in grey."""
    kinds = [frozenset(survey.channels) for survey in surveys]
    if set(kinds) == {frozenset(COLOURS), frozenset([""])}:
        return Normalisation(z_scores=z_scores, by_median=z_scores)
    usual = surveys[kinds.index(max(kinds, key=kinds.count))]
    for survey in surveys:
        for name in sorted(survey.channels.keys() ^ usual.channels.keys(), reverse=True):
            has, lacks = (survey, usual) if name in survey.channels else (usual, survey)
            raise InputError(f"case {lacks.id} lacks the channel {name}, which case {has.id} has")
    windows = tuple(_ct_window(surveys, name, settings) for name in usual.channels)
    others = [name for name, window in zip(usual.channels, windows, strict=True) if window is None]
    by_median = z_scores and all(survey.channels[name].least >= 0 for survey in surveys for name in others)
    return Normalisation(windows, tuple(usual.channels) if len(windows) > 1 else (), z_scores, by_median)


def _ct_window(surveys: Sequence[CaseSurvey], name: str, settings: CtSettings) -> tuple[float, float] | None:
    """Find one window for all CT scans: scaled from air to bone, soft tissue is too faint to learn."""
    own = [survey.channels[name] for survey in surveys]
    least, greatest = min(one.least for one in own), max(one.greatest for one in own)
    inside = [one.values[name] for survey in surveys for one in survey.structures.values()]
    low, high = settings.widest_hu
    if inside:
        low, high = np.min(inside) - settings.margin_hu, np.max(inside) + settings.margin_hu
    is_named = all(one.modality == "CT" for one in own)
    is_clipped = least < 0 and greatest - least >= settings.narrowest_hu
    is_clipped &= all(one.least == least and one.share_at_least >= settings.clipped_share for one in own)
    has_air = all(one.least <= settings.air_hu for one in own)
    is_other = any(one.modality not in ("", "CT") for one in own)
    is_likely = not is_other and settings.range_hu[0] < low and high < settings.range_hu[1]
    if is_named or (is_likely and (is_clipped or has_air)):
        return float(max(low, least)), float(min(high, greatest))
    return None
