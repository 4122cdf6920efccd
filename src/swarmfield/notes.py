"""Notes tell the user what was assumed, cut or left out. They go to the `swarmfield` logger."""

import html
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from swarmfield.launch import is_first

LOGGER = logging.getLogger("swarmfield")


def note(message: str) -> None:
    # Python prints warnings to stderr even where nobody has set logging up.
    if is_first():
        LOGGER.warning("%s", printable(message))


@contextmanager
def once_each() -> Iterator[None]:
    """For work that repeats: let each note through only the first time."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        count = len(seen)
        seen.add(record.getMessage())
        return len(seen) > count

    LOGGER.addFilter(is_new)
    try:
        yield
    finally:
        LOGGER.removeFilter(is_new)


@contextmanager
def silenced() -> Iterator[None]:
    """For work on data of our own making, whose notes would only puzzle."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    LOGGER.filters.insert(0, drop)
    try:
        yield
    finally:
        LOGGER.removeFilter(drop)


@contextmanager
def collected() -> Iterator[list[str]]:
    """The distinct notes given since the outermost `collected` began. They are still shown."""
    outer = next((each for each in LOGGER.filters if isinstance(each, _Collector)), None)
    collector = outer or _Collector()
    LOGGER.addFilter(collector)
    try:
        yield collector.notes
    finally:
        if outer is None:
            LOGGER.removeFilter(collector)


class _Collector(logging.Filter):
    def __init__(self) -> None:
        super().__init__()
        self.notes: list[str] = []

    def filter(self, record: logging.LogRecord) -> bool:
        if record.getMessage() not in self.notes:
            self.notes.append(record.getMessage())
        return True


def printable(text: str) -> str:
    """Spell out control characters, so that a label or a file name cannot drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def aligned(values: Mapping[str, object]) -> str:
    """One name and its value to a line."""
    width = max(19, *map(len, values)) + 2
    return printable("\n".join(f"{name:<{width}}{value}" for name, value in values.items()))


def html_table(values: Mapping[str, object]) -> str:
    """As `aligned`, for a notebook. The class stops it from typesetting a label with $ signs."""
    rows = "".join(
        f'<tr><th style="text-align: left; white-space: pre">{html.escape(printable(name))}</th>'
        f'<td style="text-align: left">{html.escape(printable(str(value)))}</td></tr>'
        for name, value in values.items()
    )
    return f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>'


class Tabulated(ABC):
    """A result that prints as names beside values, and shows in a notebook as a table of them."""

    @abstractmethod
    def lines(self) -> Mapping[str, object]: ...

    def __str__(self) -> str:
        return aligned(self.lines())

    def _repr_html_(self) -> str:
        return html_table(self.lines())
