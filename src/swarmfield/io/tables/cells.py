"""A table's cells, a column at a time, as numbers, times or labels."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from swarmfield.arrays import Flags, Floats
from swarmfield.data import Labels, coded
from swarmfield.data.spare import Sheet, Spare
from swarmfield.errors import InputError
from swarmfield.io.tables.headings import name_and_unit
from swarmfield.notes import note

_MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "<na>", "nat", "-", "--")
_NUMBER = r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)"
_THOUSANDS = r"[+-]?[1-9][0-9]{{0,2}}(?:{}[0-9]{{3}})+"
_SPACE = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_SWITCHES = {"true": "1", "yes": "1", "on": "1", "false": "0", "no": "0", "off": "0"}
_SUMMARIES = ("total", "sum", "mean", "average")
_NO_NUMBER = "is not a number. Correct it, or leave the cell empty if the value is missing"
_NO_QUANTITY = (
    "is not a number. Write a number, or yes or no, or leave the cell empty. For a label such as a "
    "treatment, give each level a number"
)
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


@dataclass(frozen=True)
class Cells:
    values: pd.Series  # indexed from 0
    where: Callable[[int], str]  # names the file, the row and the column
    from_text: bool = False  # the source is a text file, where labels may have been escaped
    decimal_comma: bool = False  # the rest of the file writes 1,5 for 1.5

    def numbers(self, complaint: str = _NO_NUMBER) -> Floats:
        """NaN where a cell is empty or holds a missing-value marker."""
        if self.values.dtype.kind in "iuf":
            return self.values.to_numpy(dtype=np.float64, na_value=np.nan)
        text = self._text().str.lower().str.replace("\N{MINUS SIGN}", "-")
        grouped = text.str.fullmatch(_THOUSANDS.format(_SPACE) + "(?:[.,][0-9]*)?")
        text = text.mask(grouped, text.str.replace(_SPACE, "", regex=True))
        text = self._without_commas(text.mask(text.isin(_MISSING), "nan"))
        self.refuse(~text.str.fullmatch(f"{_NUMBER}|nan"), complaint)
        return text.to_numpy(dtype=object).astype(np.float64)

    def quantities(self, complaint: str = _NO_QUANTITY) -> Floats:
        """As `numbers`, with yes as 1 and no as 0, and NaN for what is not finite."""
        cells = self
        if self.values.dtype.kind not in "iuf":
            switched = self._text().str.lower().map(_SWITCHES).astype("string")
            cells = replace(self, values=switched.fillna(self._text()))
        numbers = cells.numbers(complaint)
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def filled(self) -> pd.Series:
        """The text of each cell, unless it marks a missing value."""
        text = self._text()
        return text.mask(text.str.lower().isin(_MISSING))

    def labels(self) -> Labels:
        """Labels as typed. They are integers only where that changes none, so 007 stays 007."""
        try:
            codes, distinct = pd.factorize(self.values)
        except TypeError:
            raise InputError(f"{self.where(0)}: a label must be a text or a number.") from None
        names = [_label(value) for value in distinct]
        names = [unescaped(name) for name in names] if self.from_text else names
        if all(_WHOLE.fullmatch(name.removesuffix(".0")) for name in names if name):
            names = [name.removesuffix(".0") for name in names]  # as pandas saves ids beside a gap
        whole = all(_WHOLE.fullmatch(name) for name in names if name)
        typed = [(int(name) if whole else name) if name else None for name in names]
        categories = pd.Index(sorted({name for name in typed if name is not None}))
        recoded = np.append(categories.get_indexer(pd.Index(typed, dtype=object)), -1)
        return coded(recoded.astype(np.min_scalar_type(-len(categories) - 1))[codes], categories)

    def checked_labels(self, seen: Flags) -> Labels:
        """Labels that a person may have typed, beside rows that have a position if `seen`."""
        labels = self.labels()
        alike: dict[str, str] = {}
        for name in labels.categories if labels.categories.dtype.kind != "i" else ():
            plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
            if plain in _SUMMARIES and (summary := np.asarray(labels == name)).sum() == 1:
                self.refuse(seen & summary, "looks like a summary of other rows. Delete the row")
            if len(name) > 2 and (other := alike.setdefault(plain, name)) != name:
                where = self.where(int(np.argmax(labels == name)))
                note(f"{where}: {name!r} and {other!r} are two labels. If not, spell them alike.")
        return labels

    def refuse(self, bad: pd.Series | Flags, complaint: str) -> None:
        """Raise for the first bad cell, if there is one."""
        if bad.any():
            row = int(np.argmax(np.asarray(bad, dtype=bool)))
            shown = self._text()[row][:60]
            others = f" ({bad.sum():,} cells of this column are so)" if bad.sum() > 1 else ""
            cell = repr(shown) if shown else "the empty cell"
            raise InputError(f"{self.where(row)}: {cell} {complaint}{others}.")

    def _text(self) -> pd.Series:
        return self.values.astype("string").fillna("").str.strip()

    def _without_commas(self, text: pd.Series) -> pd.Series:
        commas = text.str.contains(",", regex=False)
        dots = text.str.contains(".", regex=False)
        grouped = text.str.fullmatch(_THOUSANDS.format(",") + r"(?:\.[0-9]*)?")
        if not self.decimal_comma and (grouped | ~commas).all():
            if not dots.any():
                self.refuse(
                    commas,
                    "may hold a decimal comma or a thousands separator. Save the table with "
                    "decimal points and no separators",
                )
            return text.str.replace(",", "", regex=False)
        dotted = text.str.fullmatch(_THOUSANDS.format(r"\.") + "(?:,[0-9]*)?")
        self.refuse(
            (dots & ~dotted) if self.decimal_comma else (commas & bool(dots.any())),
            "uses another decimal mark than other cells. Write all numbers with decimal points",
        )
        if not commas.any():
            self.refuse(
                dots, "may hold a decimal point or a thousands separator. Remove separators"
            )
        return text.str.replace(".", "", regex=False).str.replace(",", ".", regex=False)


@dataclass(frozen=True)
class Table:
    """The columns that a reader asked for, by their index among the headings."""

    source: str
    headings: Sequence[str]
    columns: Mapping[int, pd.Series]
    place: Callable[[int], str] = lambda row: f"row {row + 1}"
    from_text: bool = False
    decimal_comma: bool = False
    whole: pd.DataFrame | None = None  # every column, asked for or not
    lines_above: int | None = None  # of the first row, in a text file

    def cells(self, index: int) -> Cells:
        return Cells(
            self.columns[index],
            lambda row: f"{self.source}, {self.place(row)}, column {self.headings[index]!r}",
            self.from_text,
            self.decimal_comma,
        )

    def unit(self, *indices: int) -> str | None:
        """The one unit that these columns' headings state, if any does."""
        stated = sorted({unit for n in indices if (unit := name_and_unit(self.headings[n])[1])})
        if len(stated) > 1:
            units = " and ".join(stated)
            raise InputError(
                f"{self.source}: the coordinates are in {units}. Convert them to one unit."
            )
        return next(iter(stated), None)

    @property
    def unused(self) -> tuple[str, ...]:
        named = (
            heading.strip() for n, heading in enumerate(self.headings) if n not in self.columns
        )
        return tuple(filter(None, named))

    def sheet(self, used: Collection[int] = ()) -> Sheet:
        """The columns that have a heading, but for these."""
        headed = (n for n, heading in enumerate(self.headings) if heading.strip())
        whole = pd.DataFrame() if self.whole is None else self.whole
        columns = {n: whole.iloc[:, n] for n in headed if n not in used and n < whole.shape[1]}
        return Sheet(self.source, self.headings, columns, self.lines_above, self.decimal_comma)

    def spare(self, used: Collection[int] | None = None, rows_a_line: int = 1) -> tuple[Spare, ...]:
        """What to set aside: by default, the columns that were not asked for."""
        count = 0 if self.whole is None else len(self.whole) * rows_a_line
        sheet = self.sheet(self.columns if used is None else used)
        return (Spare(self.source, count, sheet, rows_a_line),)

    def numbers(self, indices: Sequence[int]) -> Floats:
        """(rows, columns)"""
        return np.column_stack([self.cells(index).numbers() for index in indices])

    def only(self, indices: Collection[int]) -> "Table":
        return replace(self, columns={n: self.columns[n] for n in indices})


def as_labels(values: object) -> Labels:
    """Numbers or texts as labels, by the same rules as a table's."""
    return Cells(pd.Series(values), str).labels()


def escaped(label: str) -> str:
    """A label that no spreadsheet takes for a formula. `unescaped` undoes the change."""
    return f"'{label}" if _FORMULA.match(label) and not re.fullmatch(_NUMBER, label) else label


def unescaped(label: str) -> str:
    return label[1:] if label.startswith("'") and escaped(label[1:]) == label else label


def _label(value: object) -> str:
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))  # pandas turns whole ids into floats beside a missing one
    # An accent may be stored with its letter or after it, and a text file keeps no other line end.
    text = re.sub("\r\n?", "\n", unicodedata.normalize("NFC", str(value).replace("\0", "")))
    return text.replace("\N{NO-BREAK SPACE}", " ").strip()
