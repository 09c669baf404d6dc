"""Tables of control points, as people save them."""

import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import torch
from charset_normalizer import from_path

from fluidmodel.core.errors import FluidModelError, check_count
from fluidmodel.core.files import PathLike, existing_path
from fluidmodel.seastate.calibration import Calibration, ControlPoints, fit_camera

MAX_BYTES = 2**20
_NEEDED = ("column", "row", "east", "north")
_PICTURE, _WORLD = "(pixel|pix|px|image|img|im)", "(world|ground|geo|utm|map|m)"
_NAMES = {
    "column": rf"u|col|column|px|{_PICTURE}(x|u|col|column)|(x|u|col){_PICTURE}",
    "row": rf"v|row|py|{_PICTURE}(y|v|row)|(y|v|row){_PICTURE}",
    "east": rf"{_WORLD}?(e|x?east(ing)?s?){_WORLD}?|{_WORLD}x|x{_WORLD}",
    "north": rf"{_WORLD}?(n|y?north(ing)?s?){_WORLD}?|{_WORLD}y|y{_WORLD}",
    "up": rf"{_WORLD}?(z|up|h|height|z?elev|elevation|alt|altitude|level)({_WORLD}|navd|msl|ahd|nap|odn)?",
    "name": r"(gcp|point)?(name|id|label|no|number)?",
    "x": r"x",
    "y": r"y",
    "degrees": r"lat|latitude|lon|long|longitude",
}
_UNIT = re.compile(r"[\s_(\[/]+(m|metres?|meters?|px|pixels?|ft|feet|cm|mm|km)[)\]]?$")
_ASIDE = re.compile(r'[\s"]*(#(?!\d)|(total|sum|mean|average)\b)', re.IGNORECASE)  # a line that is no point
_GROUPED = {".": r"\d{1,3}(,\d{3})+(\.\d*)?", ",": r"\d{1,3}(\.\d{3})+(,\d*)?"}  # by the decimal mark


def _role(heading: str) -> str | None:
    text = heading.casefold().strip(" #\t")
    unit = _UNIT.search(text)
    stem = re.sub(r"[^a-z]", "", _UNIT.sub("", text))
    role = next((role for role, names in _NAMES.items() if stem and re.fullmatch(names, stem)), None)
    if unit and role and unit[1] in ("ft", "feet", "cm", "mm", "km"):
        raise FluidModelError(f"The column {heading.strip()!r} is not in metres. Convert it.")
    if unit and role in ("x", "y"):
        return _NEEDED["xy".index(stem) + 2 * unit[1].startswith("m")]
    return role


def _columns(cells: list[str]) -> dict[str, int]:
    """A bare x and y are whichever pair has no other name. Of two such pairs, X and Y are the ground's."""
    roles = [_role(cell) for cell in cells]
    found = {role: index for index, role in reversed(list(enumerate(roles))) if role}
    if "degrees" in found and "east" not in found and ("column" in found) != ("x" in found):
        raise FluidModelError("The control points are longitudes and latitudes. Give metres, as UTM does.")
    for bare, picture, ground in (("x", "column", "east"), ("y", "row", "north")):
        places = sorted((index for index, role in enumerate(roles) if role == bare), key=lambda n: cells[n].isupper())
        found.update(zip((role for role in (picture, ground) if role not in found), places, strict=False))
    return found


def _rows(lines: list[str], separator: str) -> list[list[str]]:
    if separator == " ":
        lines = [re.sub(r"\s+(?=[(\[])", "", line.replace("\t", " ")).strip(" #") for line in lines]
    return [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines]


def _bare(cell: str) -> str:
    return re.sub(r"[\s'’]|(m|px)\s*$", "", normalize("NFKC", cell)).replace("−", "-")


def _readings(cell: str) -> dict[str, float]:
    """The number, under each decimal mark that it can be read with."""
    text, found = _bare(cell), {}
    for mark, other in (".,", ",."):
        if re.fullmatch(rf"[+-]?({_GROUPED[mark]}|(\d+[{mark}]?\d*|[{mark}]\d+)([eE][+-]?\d+)?)", text):
            found[mark] = float(text.replace(other, "").replace(mark, "."))
    return {mark: value for mark, value in found.items() if math.isfinite(value)}


def _numbers(cells: dict[tuple[int, str], str], separator: str) -> list[float]:
    """One decimal mark holds for the whole file, so that `1,234` is settled by the other numbers."""
    marks, readings = {".", ","}, [_readings(cell) for cell in cells.values()]
    for ((line, role), cell), reading in zip(cells.items(), readings, strict=True):
        if not (marks := marks & reading.keys()):
            fault = "has another decimal mark than the numbers before it" if reading else "is not a number"
            raise FluidModelError(f"On line {line}, the {role} value {cell!r} {fault}. Correct it.")
    if len(marks) == 2 and (unclear := next((cell for cell in cells.values() if "," in cell), None)):
        if separator != ";":
            raise FluidModelError(f"In {unclear!r}, the comma may mark decimals or thousands. Write a decimal point.")
        marks = {","}
    return [reading[max(marks)] for reading in readings]


def _parse(lines: list[str], water_level: float) -> ControlPoints:
    tables = {separator: _rows(lines, separator) for separator in ";\t|, "}
    headers = (
        (separator, number, _columns(row)) for separator, rows in tables.items() for number, row in enumerate(rows[:50])
    )
    header = next((header for header in headers if set(_NEEDED) <= header[2].keys()), None)
    if header is None:
        raise FluidModelError("No row names the columns. Head them column, row, east, north and, if it is not 0, z.")
    separator, top, columns = header
    roles, names = [role for role in (*_NEEDED, "up") if role in columns], []
    cells: dict[tuple[int, str], str] = {}
    for line, row in enumerate(tables[separator][top + 1 :], top + 2):
        values = [row[columns[role]] if columns[role] < len(row) else "" for role in roles]
        if _ASIDE.match(lines[line - 1]) or not any(map(_readings, values)):
            continue
        if any(cell.strip() for cell in row[len(tables[separator][top]) :]):
            raise FluidModelError(f"Line {line} has more values than there are headings. Does a number hold a comma?")
        cells |= {(line, role): value for role, value in zip(roles, values, strict=True)}
        names.append("".join(row[columns["name"] :][:1]).strip() if "name" in columns else f"line {line}")
    table = torch.tensor(_numbers(cells, separator), dtype=torch.float64).view(-1, len(roles))
    points = torch.cat([table[:, 2:4], table[:, 4:] - water_level if "up" in columns else 0 * table[:, :1]], 1)
    size = re.search(r"\b(\d{2,5}) ?[x×] ?(\d{2,5})\b(?! ?m\b)", " ".join(lines[:top]), re.IGNORECASE)
    return ControlPoints(names, table[:, :2], points, (int(size[1]), int(size[2])) if size else None)


def _lines(path: Path) -> list[str]:
    if path.is_dir() or path.stat().st_size > MAX_BYTES or (text := from_path(path).best()) is None:
        raise FluidModelError(f"It is not a text table of at most {MAX_BYTES >> 20} MB. Save it as CSV.")
    return str(text).splitlines()


def calibrate(
    path: PathLike,
    size: Sequence[int],
    *,
    water_level: float = 0.0,
    field_of_view: float | None = None,
    distortion: Sequence[float] | None = None,
) -> Calibration:
    """The `.camera` that best explains a table of control points, with the `.residuals` of each in pixels.

    size: (width, height) of the video's pictures.
    water_level: the z of the still water.
    field_of_view, distortion: as for `Camera`, where they are known.
    """
    found = existing_path(path)
    if len(size) != 2 or not math.isfinite(water_level):
        raise FluidModelError("size must be (width, height), and water_level a number of metres.")
    for side in size:
        check_count("size", side)
    try:
        return fit_camera(_parse(_lines(found), water_level), (int(size[0]), int(size[1])), field_of_view, distortion)
    except (FluidModelError, csv.Error) as error:
        raise FluidModelError(f"{found}: {error}") from error
