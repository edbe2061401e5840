"""Marks for the fixture `compiler`, which is otherwise libtpu, or its stand-in if there is none."""

import pytest


def _with(*compilers):
    return pytest.mark.parametrize("compiler", compilers, indirect=True)


# For a test of what the real compiler says. It is skipped where there is none.
with_libtpu = _with("libtpu")
# For one of what cannot be had from the real compiler on demand.
with_stand_in = _with("stand-in")
# For one of a real verdict, on a call that also takes a path of its own through Smalti.
with_both = _with("stand-in", "libtpu")
