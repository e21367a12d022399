import csv

import numpy as np
import pytest

from medmrf.files.limits import MAX_TABLE_ROWS
from medmrf.files.spreadsheets import read_table, write_table
from medmrf.runtime.errors import InputError


def table(tmp_path, text, encoding="utf-8"):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    return read_table(tmp_path / "t.csv", required=("id", "x_mm"))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("id,x_mm\nMüller,1.5\nb,-2\n", "utf-8"),
        ("id,x_mm\r\nMüller,1.5\r\nb,-2", "utf-8-sig"),
        ("id,x_mm\rMüller,1.5\rb,-2\r", "cp1252"),
        ("id\tx_mm\r\nMüller\t1,5\r\nb\t−2\r\n", "utf-16"),
        ("sep=;\nID;X (mm)\nMüller;1,500\nb;-2\n", "utf-8"),
        ('Study 4, by id,,\n,,\nid,x_mm,\n,,\n"Müller","1,5",\n\nid,x_mm,\nb,-2E0,\n', "utf-8"),
        ("# note\n x_mm , id \n 1.5 , Müller \n-2,b\n# end\n", "utf-8"),
        ("id   x_mm\nMüller   1.5\nb  -2\n", "utf-8"),
    ],
)
def test_every_spelling_gives_the_same_rows(tmp_path, text, encoding):
    rows = table(tmp_path, text, encoding)
    assert [(row["id"], row.number("x_mm")) for row in rows] == [("Müller", 1.5), ("b", -2)]


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["1,234", "2,5"], 1.234),
        (["1.234"], 1.234),
        (["1,234.5"], 1234.5),
        (["1.234,5"], 1234.5),
        (["0,125"], 0.125),
        (["1,234 mm", "2,5MM"], 1.234),
    ],
)
def test_the_decimal_mark_is_found(tmp_path, cells, first):
    rows = table(tmp_path, "id,x_mm\n" + "".join(f'a,"{cell}"\n' for cell in cells))
    assert rows[0].number("x_mm") == first


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('id,x_mm\na,"1,234"\n', "line 2: x_mm is 1,234, which may hold thousands"),
        ("id;x_mm\na;1.234\nb;2,5\n", "may hold thousands"),
        ("id,x_mm\n\na,1,5\n", "line 3: there are more cells"),
        ("id,x_mm\na,2 cm\n", "is '2 cm', but must be a finite number"),
        ("id,x_mm\na,NaN\n", "finite number"),
        ("id,x_mm\na,1e999\n", "finite number"),
        ("id,x_mm\na\n", "x_mm is empty"),
        ('x_mm,id\n1,"a\n2,b\n', "quote"),
        ("id,y\na,1\n", "no column x_mm"),
        ("id,x_mm,X_MM\na,1,2\n", "more than once"),
        ("", "empty"),
        ("PK\3\4\0\0", "save it as CSV"),
        pytest.param("id,x_mm\n" + "a,1\n" * (MAX_TABLE_ROWS + 100), "limit of 1,000,000 rows", id="long"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        table(tmp_path, text)[0].number("x_mm")


def test_utf8_with_few_words_is_not_taken_for_another_encoding(tmp_path):
    assert table(tmp_path, "id,x_mm\n0,99.38\n1,1089.03\n2,−0.5\n")[2].number("x_mm") == -0.5


def test_text_stays_text_and_comes_back(tmp_path):
    texts = ["=1+1", "+a", "-b", "@c", "'=d", "'e", 'f,"g"', "h\ni", "é", "#j"]
    write_table(
        tmp_path / "t.csv", [{"id": text, "=x": -1.5, "gap": np.nan, "ok": np.True_} for text in texts]
    )
    header, *cells = csv.reader((tmp_path / "t.csv").open(encoding="utf-8"))
    assert header[1] == "'=x"
    assert all(row[0][0] not in "=+-@" and row[1:] == ["-1.5", "", "true"] for row in cells)
    assert [row["id"] for row in read_table(tmp_path / "t.csv")] == texts
