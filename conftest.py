"""Runs each example in a docstring as a user would: in an empty folder of its own."""

import matplotlib
import pytest

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def empty_folder_for_examples(request):
    if isinstance(request.node, pytest.DoctestItem):
        from matplotlib import pyplot

        folders, patch = map(request.getfixturevalue, ("tmp_path_factory", "monkeypatch"))
        patch.chdir(folders.mktemp("example"))
        patch.setenv("XDG_CACHE_HOME", str(folders.getbasetemp() / "cache"))
        request.addfinalizer(lambda: pyplot.close("all"))
