"""A table's row, or any dataclass, taken apart field by field, so that a new column needs no code here."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from medmrf.files.tables.datasets import DESCRIPTION

Value = TypeVar("Value")


def paths_in(value: Any) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif is_dataclass(value):
        yield from paths_in([getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from paths_in(item)


def files_named(table: str | Path, rows: Iterable[Any]) -> list[Path]:
    """Return a table and every file that it names, in columns that mean nothing to medmrf too."""
    table = Path(table)
    files = [table / DESCRIPTION if table.is_dir() else table]
    for row in rows:
        cells = (cell.strip('"').replace("\\", "/") for cell in row.columns.values())
        files += [
            *paths_in(row),
            *(table.parent / cell for cell in cells if Path(cell).suffix[1:2].isalpha()),
        ]
    return files


def with_paths(value: Value, change: Callable[[Path], Path]) -> Value:
    """Return a copy in which each path is changed."""

    def changed(item: Any) -> Any:
        if next(paths_in(item), None) is None:
            return item
        if isinstance(item, Path):
            return change(item)
        if isinstance(item, Mapping):
            return {name: changed(each) for name, each in item.items()}
        if isinstance(item, list | tuple):
            return tuple(map(changed, item))
        return replace(item, **{field.name: changed(getattr(item, field.name)) for field in fields(item)})

    return changed(value)


def described(value: Any) -> Any:
    """Return what JSON can hold of a value. `rebuilt` gives it back, with a dictionary for a dataclass."""
    if isinstance(value, Path):
        return {"path": value.as_posix()}
    if is_dataclass(value):
        return described({field.name: getattr(value, field.name) for field in fields(value)})
    if isinstance(value, Mapping):
        return {"items": described(list(value.items()))}
    if isinstance(value, list | tuple):
        return list(map(described, value))
    return value if isinstance(value, str | int | float) else None


def rebuilt(value: Any, base: Path) -> Any:
    if isinstance(value, dict):
        return base / value["path"] if "path" in value else dict(rebuilt(value["items"], base))
    return tuple(rebuilt(item, base) for item in value) if isinstance(value, list) else value
