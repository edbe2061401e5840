import pytest

import smalti


@pytest.fixture(autouse=True)
def _correct_kernels_are_silent():
    yield
    assert smalti.findings() == []
