"""MkDocs hooks: the README is the site's first page, and the reference lists every public name."""

import re
from importlib import import_module
from inspect import isclass, isfunction
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
_LISTS = {"functions": isfunction, "classes": isclass}


def on_files(files, config):
    """Add the README, and the files beside it that it links to."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    for name in ("CITATION.cff", "LICENSE"):
        files.append(File.generated(config, f"{name}.txt", abs_src_path=str(ROOT / name)))
        readme = readme.replace(f"]({name})", f"]({name}.txt)")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown, **_):
    """Replace a comment such as `<!-- functions of swarmfield -->` with an entry for each."""
    return re.sub(r"<!-- (functions|classes) of ([\w.]+) -->", _entries, markdown)


def _entries(comment):
    belongs, module = _LISTS[comment[1]], import_module(comment[2])
    names = [name for name in sorted(module.__all__) if belongs(getattr(module, name))]
    return "\n\n".join(f"::: {module.__name__}.{name}" for name in names)
