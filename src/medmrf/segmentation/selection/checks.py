"""What training refuses before any work."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from medmrf.imaging.case import LazyCase, LazyCases
from medmrf.runtime.errors import InputError, blaming
from medmrf.runtime.progress import Progress
from medmrf.segmentation.appearance.planning.survey import Survey
from medmrf.segmentation.options import APPEARANCES, TrainingOptions

FEWEST_CASES = 3  # two to have a variance, and one to hold out
FEWEST_FREE_CASES = 2  # which need no variance


def check_count(count: int, kinds: Mapping[str, str]) -> None:
    if count < (FEWEST_FREE_CASES if set(kinds.values()) == {"free"} else FEWEST_CASES):
        raise InputError(
            f"training needs at least {FEWEST_CASES} cases, "
            f"or {FEWEST_FREE_CASES} if all structures are free, but there are {count}"
        )


def with_ids(cases: LazyCases) -> LazyCases:
    def named(one: LazyCase, name: str) -> LazyCase:
        return one if one.id else one._replace(id=name, load=lambda: replace(one.load(), id=name))

    return replace(cases, entries=[named(one, f"number {n}") for n, one in enumerate(cases.entries, 1)])


def checked_survey(cases: LazyCases, options: TrainingOptions, progress: Progress) -> Survey:
    if len(cases) < FEWEST_FREE_CASES:
        check_count(len(cases), {})
    ndim = cases[0].image.ndim
    suitable = [name for name, one in APPEARANCES.items() if ndim in one.dimensions]
    if options.appearance not in suitable:
        raise InputError(
            f"{ndim}D images take the appearance {', '.join(suitable)}, not {options.appearance}"
        )
    if (earlier := options.start_from) is not None:
        with blaming(f"case {cases.ids[0]} does not suit the earlier model"):
            if earlier.ndim != ndim:
                raise InputError(f"that is {earlier.ndim}D")
            earlier.normalisation.matched(cases[0].image)
    survey = Survey.of(cases, progress)
    without = [case.id for case in survey.cases if not case.landmark_forms]
    is_mixed = set(survey.marked) & set(survey.masked) and not all(case.extents for case in survey.cases)
    if ndim == 2 and without and is_mixed:
        raise InputError(
            f"case {without[0]} has no landmarks; give landmarks for all cases, or masks for all"
        )
    return survey


def shared_label_values(survey: Survey, regions: Sequence[str]) -> dict[str, int]:
    """Return each region's value, if all came from label maps."""
    values: dict[str, int] = {}
    for case in survey.cases:
        for name, value in case.label_values.items():
            if values.setdefault(name, int(value)) != value:
                raise InputError(
                    f"case {case.id}: {name} has the label {value}, but {values[name]} in others"
                )
    drawn = survey.ndim == 2 and any(map(survey.has_contours, regions))
    return {name: values[name] for name in regions} if set(regions) <= set(values) and not drawn else {}
