"""A quick share of planted_bugs.py."""

import buggy_kernels
import planted_bugs
import pytest

import smalti


@pytest.mark.parametrize("kernel", buggy_kernels.KERNELS)
def test_each_kernel_is_right_without_a_bug(kernel):
    function, reference, args = planted_bugs.build(kernel, planted_bugs.Bug())
    smalti.assert_matches(function, reference, *args, rtol=0.03, atol=0.03)
    assert smalti.findings() == []


def test_nine_in_ten_planted_bugs_are_cited():
    trials = list(planted_bugs.trials(planted_bugs.all_bugs(seed=0), 30))
    missed = [f"{planted}\n{text}" for planted, text, cited in trials if not cited]
    assert len(trials) == 30
    assert len(missed) <= 3, "\n\n".join(missed)
