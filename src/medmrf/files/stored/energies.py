"""Energies from UAI models (.uai, .uai.gz) and from NumPy archives (.npz)."""

import gzip
import itertools
import math
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import TextIO

import numpy as np

from medmrf.files.npy import declared_shape
from medmrf.files.reading import reading
from medmrf.mrf.energy import Energy
from medmrf.mrf.factors import CliqueTable
from medmrf.mrf.pairwise import Table
from medmrf.runtime.arrays import Floats
from medmrf.runtime.errors import InputError

# What a file's numbers may take as float64. Building and solving the energy takes a few times as much.
MEMORY_LIMIT_BYTES = 2 * 2**30
# What the reader holds for each UAI factor beside its table, counted in float64 numbers.
NUMBERS_A_FACTOR = 32
# Text is parsed in pieces of this many characters, so that a header is judged before the rest is read.
PIECE_LENGTH = 2**18
COMMENT = re.compile(r"#.*")
NPZ_ARRAYS = ("unary", "edges", "weights", "pairwise")


def read_energy(path: str | os.PathLike[str]) -> Energy:
    """Read an energy from a file.

    Parameters
    ----------
    path : str or Path
        A `.uai`, `.uai.gz` or `.npz` file. A UAI factor's value p is the cost −ln p, so zero forbids a
        choice, and `#` starts a comment.

    Returns
    -------
    Energy
    """
    path = Path(path)
    name = path.name.lower()
    with reading(path, "an energy"):
        if name.endswith(".npz"):
            return _read_npz(path)
        if not name.endswith((".uai", ".uai.gz")):
            raise InputError("the name of an energy file must end in .uai, .uai.gz or .npz")
        opener = gzip.open if name.endswith(".gz") else open
        # Only comments may hold more than ASCII, in whatever encoding.
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as text:
            return _read_uai(text)


def _check_memory(numbers: int) -> None:
    if 8 * numbers > MEMORY_LIMIT_BYTES:
        raise InputError(
            f"the header declares {Decimal(8 * numbers) / 2**30:.3g} GiB of numbers or more, "
            f"but the memory limit is {MEMORY_LIMIT_BYTES / 2**30:g} GiB"
        )


def _words(text: TextIO) -> Iterator[list[str]]:
    """Yield the words of a text without its comments, a piece at a time."""
    unfinished = ""
    while piece := text.read(PIECE_LENGTH):
        lines, newline, last = (unfinished + piece).rpartition("\n")
        last, in_comment, _ = last.partition("#")
        words = (COMMENT.sub("", lines) + newline + last).split()
        unfinished = in_comment or (words.pop() if last[-1:].strip() else "")
        if len(unfinished) > PIECE_LENGTH:
            raise InputError(f"{unfinished[:20]!r}… is not a number")
        if words:
            yield words
    if unfinished.strip("#"):
        yield [unfinished]


class _Numbers:
    """The numbers of a text, in order."""

    def __init__(self, words: Iterable[list[str]]) -> None:
        self._pieces = map(_parsed, filter(None, words))
        self._ready: Floats = np.empty(0)

    def has_more(self) -> bool:
        if len(self._ready) == 0:
            self._ready = next(self._pieces, self._ready)
        return len(self._ready) > 0

    def take(self, count: int, what: str) -> Floats:
        parts = [self._ready[:0]]
        while count > 0:
            if not self.has_more():
                raise InputError(f"the file is truncated: it ends in {what}")
            parts.append(self._ready[:count])
            self._ready, count = self._ready[count:], count - len(parts[-1])
        return np.concatenate(parts)

    def take_whole(self, count: int, what: str, least: int = 0) -> list[int]:
        values = self.take(count, what).tolist()
        for value in values:
            if not value.is_integer() or value < least:
                raise InputError(f"{what}: expected a whole number, {least} or more, but found {value:g}")
        return list(map(int, values))


def _parsed(words: list[str]) -> Floats:
    try:
        values = np.array(words, np.float64)
    except ValueError as error:
        raise InputError(f"a UAI model holds only numbers and spaces, but NumPy {error!s:.80}") from None
    # Read as zero, such a value would forbid a choice that the file allows.
    for word in {words[index] for index in np.flatnonzero(values == 0)}:
        if Decimal(word) != 0:
            raise InputError(f"the value {word} is too small for float64; rescale its factor")
    return values


def _read_uai(text: TextIO) -> Energy:
    pieces = _words(text)
    kind, *beginning = next(pieces, [""])
    if kind.upper() not in ("MARKOV", "BAYES"):
        found = f"not {kind[:20]!r}" if kind else "but the file is empty"
        raise InputError(f"a UAI model begins with MARKOV or BAYES, {found}")
    numbers = _Numbers(itertools.chain([beginning], pieces))
    label_counts, scopes = _read_uai_header(numbers)
    offsets = np.cumsum([0, *label_counts])
    unary = np.zeros(offsets[-1])
    groups: dict[tuple[int, ...], list[tuple[list[int], Floats]]] = defaultdict(list)
    for factor, scope in enumerate(scopes):
        shape = tuple(label_counts[node] for node in scope)
        costs = _read_uai_table(numbers, math.prod(shape), f"the table of factor {factor}")
        if len(scope) > 1:
            groups[shape].append((scope, costs.reshape(shape)))
        else:
            node = scope[0] if scope else 0  # A factor of no variables is a constant.
            unary[offsets[node] : offsets[node + 1]] += costs
    if numbers.has_more():
        raise InputError(f"more numbers follow the tables of the {len(scopes)} factors that are declared")
    pairwise = [Table(*zip(*group, strict=True)) for shape, group in groups.items() if len(shape) == 2]
    factors = [CliqueTable(*zip(*group, strict=True)) for shape, group in groups.items() if len(shape) > 2]
    return Energy(unary, pairwise, factors, label_counts=label_counts)


def _read_uai_header(numbers: _Numbers) -> tuple[list[int], list[list[int]]]:
    (node_count,) = numbers.take_whole(1, "the number of variables", 1)
    _check_memory(3 * node_count)
    label_counts = numbers.take_whole(node_count, "the variables' sizes", 1)
    declared = 2 * node_count + sum(label_counts)
    _check_memory(declared)
    (factor_count,) = numbers.take_whole(1, "the number of factors")
    declared += NUMBERS_A_FACTOR * factor_count
    _check_memory(declared)
    scopes = []
    for factor in range(factor_count):
        what = f"the scope of factor {factor}"
        (arity,) = numbers.take_whole(1, what)
        if arity > node_count:
            raise InputError(f"{what} has {arity} variables, but the model has {node_count}")
        scope = numbers.take_whole(arity, what)
        if max(scope, default=0) >= node_count:
            raise InputError(f"{what} names variable {max(scope)}, but they are 0 to {node_count - 1}")
        if len(set(scope)) < arity:
            raise InputError(f"{what} names a variable twice")
        declared += math.prod(label_counts[node] for node in scope)
        _check_memory(declared)
        scopes.append(scope)
    return label_counts, scopes


def _read_uai_table(numbers: _Numbers, size: int, what: str) -> Floats:
    (declared,) = numbers.take_whole(1, what)
    if declared != size:
        raise InputError(f"{what} declares {declared} values, but its variables have {size} labellings")
    values = numbers.take(size, what)
    unusable = values[~((values >= 0) & (values < np.inf))]
    if len(unusable):
        found = "NaN" if np.isnan(unusable[0]) else f"{unusable[0]:g}"
        raise InputError(f"{what} holds {found}, but values must be finite and not negative")
    with np.errstate(divide="ignore"):
        return -np.log(values)


def _read_npz(path: Path) -> Energy:
    with zipfile.ZipFile(path) as archive:
        missing = [name for name in NPZ_ARRAYS if f"{name}.npy" not in archive.namelist()]
        if missing:
            raise InputError(f"no array is named {missing[0]}; an energy needs {', '.join(NPZ_ARRAYS)}")
        _check_memory(sum(abs(math.prod(declared_shape(archive, f"{name}.npy"))) for name in NPZ_ARRAYS))
        unary, edges, weights, table = (
            np.lib.format.read_array(archive.open(f"{name}.npy")) for name in NPZ_ARRAYS
        )
    if weights.shape != edges.shape[:1]:
        raise InputError(f"weights has shape {weights.shape}, but edges has shape {edges.shape}")
    if unary.ndim == 2 and table.shape[-2:] != (unary.shape[1],) * 2:
        raise InputError(f"pairwise has shape {table.shape}, but unary has {unary.shape[1]} labels")
    return Energy(unary, Table(edges, table, weights))
