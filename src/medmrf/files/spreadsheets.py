"""Tables as spreadsheets save them, and CSV in which users' text stays text."""

import csv
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from medmrf.files.atomic import replacing_file
from medmrf.files.limits import MAX_TABLE_ROWS
from medmrf.files.reading import read_text, reading
from medmrf.runtime.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
SEPARATORS = ",;\t| "
# The header is looked for this far down, below titles and notes.
HEADER_SEARCH_ROWS = 50
# Put after the last row, this ends up inside a cell only if a quote is left open.
END = "\0"
# A spreadsheet runs a cell that starts like this. An apostrophe in front keeps it text.
FORMULA = re.compile(r"'*\s*[=+\-@]")
# A number whose one mark could as well group thousands: 1,234 or 1.234.
GROUPED_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
# Nearly all cells, whose point cannot be taken for such a mark.
PLAIN_NUMBER = re.compile(r"-?\d{1,20}(\.(\d\d?|\d{4,}))?", re.ASCII)
# A cell may repeat the unit of its column.
MILLIMETRES = re.compile(r"(?<=\d)\s*mm\b", re.IGNORECASE)
LETTER = re.compile(r"[^\W\d]")
TYPED_WIDE = str.maketrans("０１２３４５６７８９．，＋－−", "0123456789.,+--")
NUMBER = {
    ".": re.compile(r"[+-]?(\d{1,3}(,\d{3})+|\d*)(\.\d*)?([eE][+-]?\d+)?"),
    ",": re.compile(r"[+-]?(\d{1,3}(\.\d{3})+|\d*)(,\d*)?([eE][+-]?\d+)?"),
}


@dataclass
class _Sheet:
    """What the rows of one table share."""

    path: Path
    separator: str
    header: list[str]
    cells: list[str] = field(default_factory=list)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that some number in the table uses, beyond doubt, for its decimals."""
        fitting = (_marks_that_fit(_plain_digits(cell)) for cell in self.cells)
        return {marks[0] for marks in fitting if len(marks) == 1}


class Row(dict[str, str]):
    """The cells of one row, by column. It knows its line, for messages."""

    def __init__(self, cells: Mapping[str, str], sheet: _Sheet, line: int) -> None:
        super().__init__(cells)
        self._sheet = sheet
        self.line = line

    @property
    def where(self) -> str:
        return f"{self._sheet.path}, line {self.line}"

    @property
    def header(self) -> list[str]:
        """The columns' names as they were typed."""
        return self._sheet.header

    def number(self, column: str) -> float:
        """Read a finite number, with a decimal point or comma."""
        if PLAIN_NUMBER.fullmatch(self[column]):
            return float(self[column])
        text = _plain_digits(self[column])
        marks = _marks_that_fit(text)
        if GROUPED_OR_DECIMAL.fullmatch(text):
            usual = {","} if self._sheet.separator == ";" and "," in text else {"."} & set(text)
            marks = [mark for mark in self._sheet.decimal_marks or usual if mark in text]
            if not marks:
                raise InputError(
                    f"{self.where}: {column} is {text}, which may hold thousands or decimals; "
                    "save numbers with one decimal mark and no thousands separator"
                )
        if marks:
            number = float(text.replace("," if marks[0] == "." else ".", "").replace(",", "."))
            if math.isfinite(number):
                return number
        found = repr(self[column]) if self[column] else "empty"
        raise InputError(f"{self.where}: {column} is {found}, but must be a finite number")

    def whole_number(self, column: str) -> int:
        number = self.number(column)
        if not number.is_integer():
            raise InputError(f"{self.where}: {column} is {self[column]}, but must be a whole number")
        return int(number)


def is_table(path: str | Path) -> bool:
    return Path(path).suffix.lower() in TABLE_SUFFIXES


def read_table(path: str | Path, required: Collection[str] = (), optional: Collection[str] = ()) -> list[Row]:
    """Read the rows below the header, leaving out empty ones.

    The columns named here find the header and the separator, and come back in this spelling whatever
    their letter case. One that ends in a colon, such as `mask:`, stands for all that start so.
    """
    path = Path(path)
    text = read_text(path)
    known = {*required, *optional}
    with reading(path, "a table"):
        separator, header_line = _find_header(text, known)
        lines = itertools.dropwhile(lambda numbered: numbered[0] < header_line, _lines(text, separator))
        _, header = next(lines)
        columns = [_known_spelling(name, known) or name for name in header]
        _check_columns(columns, required)
        lengths = [name for name in columns if name in known and name.endswith("_mm")]
        sheet, rows = _Sheet(path, separator, header), list[Row]()
        for line, cells in lines:
            if cells == header or (cells[0].startswith("#") and len(columns) > 1 and not any(cells[1:])):
                continue
            if any(cells[len(columns) :]):
                raise InputError(
                    f"{path}, line {line}: there are more cells than the header's {len(columns)}; "
                    f"put quotes around a cell that holds {separator!r}"
                )
            named = {name: cell for name, cell in itertools.zip_longest(columns, cells, fillvalue="") if name}
            named |= {name: MILLIMETRES.sub("", named[name]) for name in lengths}
            sheet.cells += [cell for name, cell in named.items() if name in known or not known]
            rows.append(Row(named, sheet, line))
    return rows


def write_table(
    path: str | Path, rows: Iterable[Mapping[str, object]], columns: Sequence[str] | None = None
) -> None:
    """Write UTF-8 with commas, atomically. None, NaN and a missing key give an empty cell."""
    rows = list(rows)
    if columns is None:
        columns = list(dict.fromkeys(name for row in rows for name in row))
    with (
        replacing_file(path) as partial,
        partial.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_written, columns))
        writer.writerows([_written(row.get(name)) for name in columns] for row in rows)


def _written(value: object) -> str:
    if type(value) is float:  # nearly all cells
        return "" if math.isnan(value) else str(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | float | np.number):
        return "" if math.isnan(value) else str(value)
    text = "" if value is None else str(value).replace("\r\n", "\n").replace("\r", "\n")
    return f"'{text}" if FORMULA.match(text) else text


def _lines(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and trimmed cells of each row that is not empty."""
    reader = csv.reader(
        io.StringIO(f"{text}\n{END}", newline=None), delimiter=separator, skipinitialspace=True
    )
    for raw in reader:
        cells = [cell.strip() for cell in raw]
        if cells and cells != [END] and cells[-1].endswith(END):
            raise InputError(f"a quote is never closed, from {cells[-1][:40].splitlines()[0]!r} on")
        if any(cells) and cells != [END]:
            yield (
                reader.line_num,
                [cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell for cell in cells],
            )


def _find_header(text: str, known: Collection[str]) -> tuple[str, int]:
    """Return the separator and the line that show the most known columns, or failing that the most cells."""
    if max(text.count("\n"), text.count("\r")) > MAX_TABLE_ROWS + HEADER_SEARCH_ROWS:
        raise InputError(f"it is past the limit of {MAX_TABLE_ROWS:,} rows")
    candidates = []
    absent = [separator for separator in SEPARATORS if separator not in text]
    for separator in (one for one in SEPARATORS if one not in absent[1:]):  # Absent ones all split alike.
        lines: list[tuple[int, list[str]]] = []
        # Under the wrong separator, quotes need not pair up.
        with suppress(InputError, csv.Error):
            lines.extend(itertools.islice(_lines(text, separator), HEADER_SEARCH_ROWS))
        for line, cells in lines:
            found = len({_known_spelling(cell, known) for cell in cells if LETTER.search(cell)} - {None})
            width = 0 if separator == " " else sum(map(bool, cells)) if found or line == 1 else 1
            candidates.append(((found, width, -line), separator, line))
    if not candidates:
        raise InputError("the table is empty")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _known_spelling(name: str, known: Collection[str]) -> str | None:
    """Match `Fixed Mask` to `fixed_mask`, `X (mm)` to `x_mm` and `Mask: Heart` to `mask:Heart`."""
    head, colon, tail = name.partition(":")
    plain = re.sub(r"[\W_]+", "_", head).strip("_").lower() + colon
    return plain + tail.strip() if plain in known else None


def _check_columns(columns: Sequence[str], required: Collection[str]) -> None:
    named = [name for name in columns if name]
    heads = {name.partition(":")[0] for name in named}
    if missing := [name for name in required if name not in heads]:
        raise InputError(
            f"there is no column {' or '.join(missing)}; the header has {', '.join(named)[:200]!r}"
        )
    if repeated := [name for name, count in Counter(named).items() if count > 1]:
        raise InputError(f"the header has the column {repeated[0]} more than once")


def _plain_digits(cell: str) -> str:
    """Replace wide digits and a typographic minus, and drop spaces or apostrophes that group thousands."""
    return re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)", "", cell.translate(TYPED_WIDE))


def _marks_that_fit(text: str) -> list[str]:
    if not re.match(r"[+-]?[.,]?\d", text):
        return []
    marks = [mark for mark, pattern in NUMBER.items() if pattern.fullmatch(text)]
    # No thousands follow a leading zero, so 0,125 is a decimal.
    return [mark for mark in marks if mark in text] if re.match(r"[+-]?0[.,]", text) else marks
