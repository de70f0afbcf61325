import pytest

from tests.tables.samples import copied, either_way, save

__all__ = ["copied", "either_way", "save"]


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
