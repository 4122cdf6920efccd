"""A file as the readers see it: unpacked, under the name that the user gave."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from swarmfield.errors import InputError

Parsed = TypeVar("Parsed")


@dataclass(eq=False)
class File:
    name: Path
    path: Path  # where the bytes are: a scratch file, if they had to be unpacked
    from_workbook: bool = False
    companions: list["File"] = field(default_factory=list)  # more files of the same recording
    _parsed: dict[object, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return str(self.name)

    @cached_property
    def start(self) -> bytes:
        with self.path.open("rb") as stream:
            return stream.read(4096)

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def once(self, parse: Callable[["File"], Parsed]) -> Parsed:
        """`parse(self)`, remembered, since each format in turn looks at the same parts."""
        if parse not in self._parsed:
            self._parsed[parse] = parse(self)
        return cast(Parsed, self._parsed[parse])


def stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


@contextmanager
def parsing(file: File, kind: str) -> Iterator[None]:
    """Around another library's parser, which may answer damage with any exception at all."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).replace(str(file.path), file.name.name).split())[:200]
        raise InputError(
            f"{file} is not a whole {kind} file ({cause or type(error).__name__}). Copy or export "
            "it again."
        ) from None
