"""Where libtpu is installed, its verdict wins over the built-in rules."""

import contextlib

import jax
import jax.numpy as jnp
import pytest
from compiler_support import with_stand_in
from jax.experimental import pallas as pl

import smalti
from kernel_support import assert_same, like, ramp


@with_stand_in
@pytest.mark.parametrize("asks_always", [False, True])
def test_a_rule_that_the_compiler_contradicts_is_our_fault(compiling, capsys, asks_always):
    def evens(x_ref, o_ref):
        o_ref[...] = x_ref[:, ::2]

    with compiling() if asks_always else contextlib.nullcontext():
        assert_same(pl.pallas_call(evens, like((8, 64)))(ramp(8, 128)), ramp(8, 128)[:, ::2])
    assert smalti.findings() == []
    said = capsys.readouterr().err
    assert "accepts kernel `evens` for TPU v6e, though the rule `strided-load-lanes`" in said
    assert "Smalti's fault" in said


@with_stand_in
@pytest.mark.parametrize("asks_always", [False, True])
def test_a_refusal_by_both_is_reported_once(compiling, emulate, capsys, asks_always):
    def square(x_ref, o_ref):
        o_ref[...] = jnp.dot(x_ref[...], x_ref[...], preferred_element_type=jnp.int32)

    call = jax.jit(pl.pallas_call(square, like((128, 128), jnp.int32)))
    with (
        (compiling if asks_always else emulate)("v4"),
        pytest.raises(Exception, match="Unsupported matmul RHS type"),
    ):
        call.lower(like((128, 128), jnp.int8)).compile()
    (finding,) = smalti.findings()
    assert ("would refuse" in finding.message) != asks_always
    assert "fault" not in capsys.readouterr().err


@with_stand_in
@pytest.mark.usefixtures("compiler")
def test_the_compiler_overrules_the_estimate_of_vmem(capsys):
    def softmax(x_ref, o_ref):
        weights = jnp.exp(x_ref[...])
        o_ref[...] = weights / weights.sum(1, keepdims=True)

    # The stand-in counts only buffers, and these take 24 of the 32 MiB.
    x = like((3072, 1024))
    jax.jit(pl.pallas_call(softmax, x)).lower(x).compile()
    assert smalti.findings() == []
    assert "fault" not in capsys.readouterr().err
