"""What each value in a set of label maps stands for. One file rarely shows that; all of them together do."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from medmrf.files.annotations.values.drawings import WHITE, Code, Drawing, Names, border_of, value_counts
from medmrf.files.names import distinct_names
from medmrf.imaging.case import COLOUR_PREFIX, TRUE_VALUES
from medmrf.runtime.errors import InputError


@dataclass(frozen=True)
class LegendSettings:
    """How the files of a set are compared."""

    # Share of the brightest channel by which JPEG and blurring move a drawn level.
    same_level: float = 0.1
    # The ground encloses the rest if the rest is this much rarer on the border than overall.
    enclosed_ratio: float = 0.5
    # Share of the files that must show one ground. In the others an organ runs off the edge.
    agreeing_share: float = 2 / 3
    # Factor by which a structure's share of its image may differ from all others', and still be the same.
    size_ratio: float = 4.0
    # Values that never meet are classes up to here, such as benign and malignant, and above it may be greys.
    largest_class: int = 63


@dataclass(frozen=True)
class Naming:
    """What a user or a data set says of the values.

    `regions` are structures of several values, and `ignore` is the value of voxels that nobody labelled.
    Where the naming `is_complete`, any other value is an error.
    """

    names: Names = field(default_factory=dict)
    regions: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    ignore: int | None = None
    is_complete: bool = False

    @property
    def codes(self) -> set[Code]:
        in_regions = (value for values in self.regions.values() for value in values)
        return {*self.names, *in_regions, *([self.ignore] if self.ignore else [])}


class Tally(NamedTuple):
    """What is kept of a drawing: each value's voxels, overall and on the border, and what it may stand for.

    A drawing that `is_visible` was made to be looked at, so that its ground may be white paper.
    """

    counts: dict[int, int]
    border: dict[int, int]
    codes: dict[int, Code]
    palette: dict[int, Code]
    is_soft: bool
    is_visible: bool

    @classmethod
    def of(cls, drawing: Drawing, is_visible: bool) -> Self:
        counts, border = value_counts(drawing.values), value_counts(border_of(drawing.values))
        codes = {value: drawing.codes.get(value, value) for value in counts}
        return cls(counts, border, codes, drawing.palette, drawing.is_soft, is_visible)


class Legend(NamedTuple):
    """The label of each value in one file, and the names of the whole set's labels."""

    labels: dict[int, int]
    names: dict[int, str]


def judge_label_maps(
    tallies: Mapping[str, Tally],
    naming: Naming,
    settings: LegendSettings = LegendSettings(),
) -> tuple[dict[str, Legend], list[str]]:
    """Return each case's legend, and a note on each way in which values were not taken as they stand."""
    tallies = _by_colour_if_needed(tallies, naming)
    grounds = find_grounds(tallies, naming, settings)
    codes = {
        case: {value: _swapped(code, grounds.get(case, 0)) for value, code in tally.codes.items()}
        for case, tally in tallies.items()
    }
    # What a file holds as zero takes the background's code, with its name.
    ground = next(iter(grounds.values()), 0)
    names = {code or ground: name for code, name in naming.names.items() if code or ground}
    soft = [case for case, tally in tallies.items() if tally.is_soft]
    exact = {code for case, own in codes.items() if not tallies[case].is_soft for code in own.values()}
    estimates = {code for case in soft for code in codes[case].values()}
    same = _snapped(estimates - {0}, sorted({*exact, *names} - {0}, key=_order), settings)
    drawn = {
        case: {same.get(code, code) for code in own.values()} - {0, naming.ignore}
        for case, own in codes.items()
    }
    found = sorted(set().union(*drawn.values()), key=_order)
    only = _only_structure(drawn, found, {*names, *naming.codes} - {0, naming.ignore}, settings)
    notes = {
        f"{spelt(ground)} surrounds the rest in {len(grounds)} label maps, so it is the background": grounds,
        f"soft edges were cut at half their level in {len(soft)} label maps": soft,
        f"{' and '.join(map(spelt, found))} never meet in a case, so they are one structure": only
        and found[1:],
    }
    if only:
        same, found = dict.fromkeys([*found, *same], only), [only]
    elif not naming.is_complete:
        _check_groups(drawn, names, settings)
    _check_colours(found, names)
    labels = numbered({0, *found, *names, *naming.codes})
    listed = sorted(names if naming.is_complete else {*found, *names}, key=_order)
    called = distinct_names(names.get(code) or _default_name(code) for code in listed)
    known = {labels[code]: name for code, name in zip(listed, called, strict=True)}
    legends = {
        case: Legend({value: labels[same.get(code, code)] for value, code in own.items()}, known)
        for case, own in codes.items()
    }
    return legends, [note for note, applies in notes.items() if applies]


def find_grounds(
    tallies: Mapping[str, Tally],
    naming: Naming = Naming(),
    settings: LegendSettings = LegendSettings(),
) -> dict[str, Code]:
    """Return the background's code for each case in which it is not zero."""
    shares = {case: _shares(tally) for case, tally in tallies.items()}
    enclosing = {case: _enclosing(*each, settings) for case, each in shares.items() if len(each[0]) > 1}
    inverted = {case: code for case, code in enclosing.items() if code not in (0, None)}
    if not any(shares[case][1][code] == 1 for case, code in inverted.items()):
        return {}
    if upright := [1 - shares[case][0][0] for case, code in enclosing.items() if code == 0]:
        # Tiles of a tissue hold any share of it, but an organ's masks hold much the same.
        least, most = min(upright) / settings.size_ratio, min(0.5, max(upright) * settings.size_ratio)
        alike = all(least < 1 - shares[case][0][code] < most for case, code in inverted.items())
        return inverted if alike and None not in enclosing.values() else {}
    ground, count = Counter(inverted.values()).most_common(1)[0]
    has_zero = any(0 in overall for overall, _ in shares.values())
    is_paper = all(tallies[case].is_visible for case in inverted)
    if (
        count < settings.agreeing_share * len(enclosing)
        or ground in naming.codes
        or (has_zero and not is_paper)
    ):
        return {}
    return {case: ground for case, (overall, _) in shares.items() if ground in overall}


def numbered(codes: set[Code]) -> dict[Code, int]:
    """A number is its own label, and colours take the free ones."""
    free = (number for number in itertools.count(1) if number not in codes)
    return {code: next(free) if isinstance(code, tuple) else code for code in sorted(codes, key=_order)}


def spelt(code: Code) -> str:
    """Write a code as `--names` takes it."""
    return "#{:02x}{:02x}{:02x}".format(*code) if isinstance(code, tuple) else str(code)


def _order(code: Code) -> tuple[int, ...]:
    """Numbers come first, and then red before green before blue."""
    return (1, *(-part for part in code)) if isinstance(code, tuple) else (0, code)


def _default_name(code: Code) -> str:
    return spelt(code).replace("#", COLOUR_PREFIX) if isinstance(code, tuple) else f"label_{code}"


def _swapped(code: Code, ground: Code) -> Code:
    return 0 if code == ground else ground if code == 0 else code


def _by_colour_if_needed(tallies: Mapping[str, Tally], naming: Naming) -> Mapping[str, Tally]:
    """A palette's indices are the labels, unless a program has numbered each file's colours anew."""
    shown = {
        (tally.codes[value], tally.palette[value]) for tally in tallies.values() for value in tally.palette
    }
    plain = {code for tally in tallies.values() if not tally.palette for code in tally.codes.values()}
    in_one_file = any(len(set(tally.palette.values())) < len(tally.palette) for tally in tallies.values())
    is_renumbered = len({colour for _, colour in shown}) < len(shown)
    are_colours = any(isinstance(code, tuple) for code in plain | naming.codes)
    is_grey_too = bool((plain & {colour for _, colour in shown}) - {index for index, _ in shown})
    if in_one_file or not (is_renumbered or are_colours or is_grey_too):
        return tallies
    return {case: tally._replace(codes=tally.palette or tally.codes) for case, tally in tallies.items()}


def _shares(tally: Tally) -> tuple[dict[Code, float], dict[Code, float]]:
    """Return each code's share of all voxels, and of the border."""
    overall, border = (
        {tally.codes[value]: count / sum(counts.values()) for value, count in counts.items()}
        for counts in (tally.counts, tally.border)
    )
    return overall, border


def _enclosing(
    overall: Mapping[Code, float], border: Mapping[Code, float], settings: LegendSettings
) -> Code | None:
    usual = max(border, key=border.__getitem__)
    return usual if 1 - border[usual] < settings.enclosed_ratio * (1 - overall[usual]) else None


def _snapped(estimates: set[Code], known: list[Code], settings: LegendSettings) -> dict[Code, Code]:
    """Give each estimated level the known one that lies near it, or else make it known."""
    known, same = [*known, WHITE], {}
    for code in sorted(estimates, key=_order):
        distances = [np.abs(np.subtract(code, other)).max() for other in known]
        if min(distances) <= settings.same_level * np.max(code):
            same[code] = known[int(np.argmin(distances))]
        else:
            known.append(code)
    return same


def _only_structure(
    drawn: Mapping[str, set[Code]], found: list[Code], named: set[Code], settings: LegendSettings
) -> Code | None:
    """Return the code of the one structure in a set of plain masks, however each marks its inside."""
    others = [code for code in found if code not in TRUE_VALUES]
    if not found or len(named) > 1 or len(others) > 1 or any(len(codes) > 1 for codes in drawn.values()):
        return None
    is_colour = bool(others) and isinstance(others[0], tuple)
    if others and not is_colour:
        # A mask may be painted in any grey, but a lone 2 is another class than the 1 that has a name.
        return 1 if found == others and named == {1} and np.max(others[0]) > settings.largest_class else None
    if named:
        return min(named, key=_order) if named <= {*TRUE_VALUES, *found} else None
    return found[0] if len(found) == 1 and not is_colour else 1


def _check_groups(drawn: Mapping[str, set[Code]], names: Names, settings: LegendSettings) -> None:
    """Refuse cases that share no value with the rest, and look like the same labels in other greys."""
    labelled = {case: codes for case, codes in drawn.items() if codes}
    first = next(iter(labelled), "")
    group = set(labelled.get(first, ()))
    while more := set().union(*(codes for codes in labelled.values() if codes & group)) - group:
        group |= more
    for case, codes in labelled.items():
        both = group | codes
        is_mixed = len({isinstance(code, tuple) for code in both}) > 1
        has_greys = any(isinstance(code, int) and code > settings.largest_class for code in both)
        if not codes & group and (is_mixed or has_greys) and not both <= set(names):
            own, other = (
                ", ".join(map(spelt, sorted(each, key=_order))) for each in (labelled[first], codes)
            )
            raise InputError(
                f"case {first} is labelled with {own} and case {case} with {other}, which never meet; "
                "save all label maps alike or, if these are different structures, name each with --names"
            )


def _check_colours(found: list[Code], names: Names) -> None:
    colours = [spelt(code) for code in found if isinstance(code, tuple) and code not in names]
    if colours and names and all(isinstance(code, int) for code in names):
        raise InputError(
            f"the label maps hold the colours {', '.join(colours[:8])}, but the names are for numbers; "
            f"name the colours, as in --names '{colours[0]}=heart'"
        )
