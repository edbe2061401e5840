"""Runs each test that takes `faulty` twice: with its fault, and as the twin that must be silent.

`SMALTI_REFRESH_REPORTS=1 ./dev test tests/python/checks` rewrites the files in reports/.
"""

import inspect
import os
import re
from pathlib import Path

import pytest
from check_support import attempt

import smalti
from kernel_support import assert_same

# These may call a test's kernel.
SUPPORT = {
    Path(__file__).with_name("check_support.py"),
    Path(__file__).parents[1] / "sparse_support.py",
}
REPORTS = Path(__file__).with_name("reports")


@pytest.fixture(params=[True, False], ids=["faulty", "fixed"])
def faulty(request):
    return request.param


@pytest.fixture
def expect(request, faulty):
    """`expect(kind, run, right)` judges both twins.

    The faulty one gives findings of that kind alone, which cite every line of the test that ends
    in `# fault` and no other file. The fixed one gives none, and returns `right`. `says` is a part
    of the text; with `report`, all of it is compared with a file. `lesser` allows warnings too,
    and `besides` those of another kind.
    """

    def judge(
        kind, run, right, *, severity="error", says="", report=False, lesser=False, besides=None
    ):
        result, findings = attempt(run)
        text = "".join(f"{finding}\n" for finding in findings)
        if not faulty:
            assert not findings, text
            assert_same(result, right)
            return
        print(text)
        found = {(finding.kind, finding.severity) for finding in findings}
        allowed = {(kind if lesser else None, "warning"), (besides, "warning")}
        assert found - allowed == {(kind, severity)}
        assert (result is None) == (severity == "error")
        places = [place for finding in findings for place in finding.locations]
        assert {Path(place.file) for place in places} - SUPPORT == {request.path}
        assert _marked_lines(request.function) <= {place.line for place in places}
        # The excerpts quote the test, and so `says` itself.
        assert says in re.sub(r"(?m)^ *\d* \| .*$", "", text)
        if report:
            _compare(re.sub(r"(?m)^.*/(?=test_\w+\.py:\d)", "", text), request.function.__name__)

    return judge


@pytest.fixture
def _silent():
    yield
    assert not smalti.findings(), "\n".join(map(str, smalti.findings()))


def _marked_lines(function):
    lines, first = inspect.getsourcelines(function)
    marked = {number for number, line in enumerate(lines, first) if line.endswith("# fault\n")}
    assert marked, "mark the lines that the finding must cite"
    return marked


def _compare(text, test_name):
    path = REPORTS / f"{test_name.removeprefix('test_')}.txt"
    if os.environ.get("SMALTI_REFRESH_REPORTS"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8"), "SMALTI_REFRESH_REPORTS=1 accepts the change"
