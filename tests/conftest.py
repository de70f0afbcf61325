from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of reference cases and published forecasts, which the project cannot ship."""
    if not SHARED.is_dir():
        pytest.skip("the reference data (a folder `shared` beside the checkout) is absent")
    return SHARED
