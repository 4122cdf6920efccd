"""Outputs appear whole or not at all, and are known to be writable before any long work."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from swarmfield.errors import InputError

PathLike = str | os.PathLike[str]


def nearest_folder(path: Path) -> Path:
    """The innermost of those above `path` that exists."""
    return next(parent for parent in path.resolve().parents if parent.exists())


def require_file(path: Path, *endings: str) -> None:
    """Refuse a path that could not be written as a file with one of these endings."""
    kinds = " or ".join(endings)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a {kinds} file.")
    if path.suffix.lower() not in endings:
        raise InputError(f"{path}: the output's name must end in {kinds}. Change the ending.")
    require_writable(path)


def require_writable(path: Path) -> None:
    """Try a scratch file where `path` will go: permission bits alone do not tell."""
    try:
        with tempfile.TemporaryFile(dir=nearest_folder(path)):
            read_only = path.exists() and not os.access(path, os.W_OK)
    except (OSError, StopIteration) as error:
        raise unwritable(path, error) from error
    if read_only:
        raise InputError(f"{path} is read-only. Choose another output path.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or a folder, and move it onto `path` on success."""
    target = path.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".swarmfield-", dir=target.parent) as scratch:
            fresh = Path(scratch, "new")
            yield fresh
            _keep_permissions(target, fresh)
            if fresh.is_dir() and target.is_dir():
                _replace_folder(fresh, target, Path(f"{scratch}-previous"))
            else:
                fresh.replace(target)
    except OSError as error:
        raise unwritable(path, error) from error


def _keep_permissions(old: Path, new: Path) -> None:
    """So that a private file stays private."""
    if old.exists() and old.is_dir() == new.is_dir():
        for entry in new.iterdir() if new.is_dir() else ():
            _keep_permissions(old / entry.name, entry)
        shutil.copymode(old, new)


def _replace_folder(fresh: Path, target: Path, aside: Path) -> None:
    # No portable call renames onto a full folder, so the old one waits aside until the new is in.
    target.rename(aside)
    try:
        fresh.rename(target)
    except BaseException:
        aside.rename(target)
        raise
    shutil.rmtree(aside)


def unwritable(path: Path, error: Exception) -> InputError:
    cause = getattr(error, "strerror", None) or "it has no parent folder"
    return InputError(f"{path} cannot be written: {cause}. Choose another output path.")
