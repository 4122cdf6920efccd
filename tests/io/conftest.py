import pytest

import swarmfield as sf


@pytest.fixture
def read_text(tmp_path):
    """Reads a table given as text, in which " / " may part the lines."""

    def read(text, saved_as="utf-8", **options):
        (tmp_path / "a.csv").write_bytes(text.replace(" / ", "\n").encode(saved_as))
        return sf.read(tmp_path / "a.csv", **options)

    return read
