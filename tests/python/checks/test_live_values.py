"""The values that are live at once, against the VMEM that the buffers leave."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_support import attempt, build
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import BF16, F32, HBM, like
from smalti import _native
from smalti._report import verdict_table
from smalti._report.report import Report

KIND = "memory-limit"
MIB = 2**20
SQUARE = like((512, 512))  # 1 MiB
REGISTERS = {"v4": MIB / 8, "v5e": MIB / 4, "v6e": MIB / 4}


def dot(x, y):
    return jnp.dot(x, y, preferred_element_type=F32)


def centred(x):
    return x - x.max(1, keepdims=True)


def softmax(x):
    weights = jnp.exp(centred(x))
    return weights / weights.sum(1, keepdims=True)


def looped(step, x):
    return lax.fori_loop(0, 4, lambda _, total: step(total), x)


def through_a_loop(x):
    product = dot(x, x)
    return looped(lambda total: total * product, x)


# The MiB that each holds, with the registers.
HELD = {
    "elementwise": ("v6e", 0, lambda x: jnp.exp(x) * 2 + x),
    "loaded again": ("v6e", 0, centred),
    "widened again": ("v6e", 0.5, lambda x: centred(x.astype(BF16).astype(F32))),
    "iota": ("v6e", 0, lambda x: (ramp := jnp.tri(512, dtype=F32)) + (x * ramp).max()),
    "softmax": ("v6e", 1, softmax),
    "a product streams": ("v6e", 0, lambda x: dot(x, x) + x),
    "a product outlives its maximum": ("v6e", 1, lambda x: centred(dot(x, x))),
    "one product waits for another": ("v6e", 1, lambda x: dot(x, x) * dot(x + 1, x)),
    "narrowed at once": ("v6e", 0.5, lambda x: dot(dot(x, x).astype(BF16), x.astype(BF16))),
    "attention": ("v6e", 1, lambda x: dot(softmax(dot(x, x)), x)),
    "carried": ("v6e", 1, lambda x: looped(jnp.tanh, x)),
    "through a loop": ("v6e", 2, through_a_loop),
    "left operand": ("v5e", 1 + 2 / 4, lambda x: dot(x, x)),
    "left operand on v4": ("v4", 1 + 2 / 8, lambda x: dot(x, x)),
}


def applying(function):
    def kernel(x_ref, o_ref):
        o_ref[...] = function(x_ref[...])

    return kernel


def spilled(kernel):
    jax.jit(build(kernel, SQUARE)).lower(SQUARE).compile()
    return Report.so_far().rule_verdicts[-1].vmem_bytes - 2 * MIB


@pytest.mark.parametrize("name", HELD)
def test_what_is_held(name, emulate):
    chip, held, function = HELD[name]
    with emulate(chip):
        assert spilled(applying(function)) == max(0, held * MIB - REGISTERS[chip])


def test_unrolled_parts_take_turns():
    def kernel(x_ref, o_ref):
        for rows in (slice(0, 256), slice(256, 512)):
            o_ref[rows] = softmax(x_ref[rows])

    assert spilled(kernel) == MIB / 2 - REGISTERS["v6e"]


def limited(mebibytes):
    return pltpu.CompilerParams(vmem_limit_bytes=int(mebibytes * MIB))


def test_weights_do_not_fit_beside_the_blocks(faulty, expect):
    def kernel(x_ref, o_ref):
        weights = jnp.exp(x_ref[...])  # fault
        o_ref[...] = weights / weights.sum(1, keepdims=True)  # fault

    x, rows = np.zeros((1024, 512), np.float32), 512 if faulty else 256
    block = pl.BlockSpec((rows, 512), lambda i: (i, 0))
    specs = {"grid": (1024 // rows,), "ins": [block], "outs": block}
    call = build(kernel, like(x.shape), **specs, compiler_params=limited(4))
    expect(KIND, lambda: call(x), x + 1 / 512, severity="warning", report=True)  # fault


def test_scores_exceed_the_chip(faulty, expect, emulate):
    def kernel(q_ref, k_ref, o_ref):
        scores = dot(q_ref[...], k_ref[...])  # fault
        o_ref[...] = jnp.exp(scores - scores.max()).sum(1, keepdims=True)  # fault

    rows = 2048 if faulty else 64
    q, k = np.zeros((rows, 128), BF16), np.zeros((128, 4096), BF16)
    call, right = build(kernel, like((rows, 1))), np.full((rows, 1), 4096, np.float32)
    with emulate("v4"):
        expect(KIND, lambda: call(q, k), right, report=True)  # fault


def severities_for(function):
    """It takes a column of 8192 and a row of 8192, whose product is twice the chip's VMEM."""

    def kernel(q_ref, k_ref, o_ref):
        o_ref[...] = function(q_ref[...], k_ref[...]).sum(1, keepdims=True)

    lowered = jax.jit(build(kernel, like((8192, 1)))).lower(like((8192, 128)), like((128, 8192)))
    attempt(lambda: lowered.compile() and None)
    return [finding.severity for finding in smalti.findings()]


VAST = {
    "streamed": ([], dot),
    "outlives its maximum": (["error"], lambda q, k: centred(dot(q, k))),
    "carried": (["error"], lambda q, k: looped(jnp.tanh, dot(q, k))),
    "could be computed again": (["warning"], lambda q, k: centred(q[:, :1] + k[:1])),
    "could be interleaved": (["warning"], lambda q, k: dot(q, k) * dot(q + 1, k)),
}


@pytest.mark.parametrize("name", VAST)
def test_only_what_cannot_be_avoided_is_an_error(name):
    severities, function = VAST[name]
    assert severities_for(function) == severities


def test_a_newer_jax_gets_a_warning(monkeypatch):
    monkeypatch.setattr(_native, "NEWEST_JAX_OF_RULES", "0.9.0")
    assert severities_for(lambda q, k: centred(dot(q, k))) == ["warning"]


def test_a_gradients_kernel_is_reported_once_however_often_it_runs():
    backward = build(applying(softmax), SQUARE, compiler_params=limited(2.5))
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, grad: (backward(grad),))
    gradient = jax.jit(jax.grad(lambda x: identity(x).sum()))
    for _ in range(2):
        np.testing.assert_allclose(gradient(np.zeros(SQUARE.shape, np.float32)), 1 / 512, 1e-6)
    (finding,) = smalti.findings()
    assert "needs about 2.75 MiB of VMEM" in finding.message


def test_within_a_pipeline():
    def kernel(x_hbm, o_hbm):
        block = pl.BlockSpec(SQUARE.shape, lambda i: (i, 0))
        pltpu.emit_pipeline(applying(softmax), grid=(2,), in_specs=block, out_specs=block)(
            x_hbm, o_hbm
        )

    x = like((1024, 512))
    jax.jit(build(kernel, x, ins=[HBM], outs=HBM, compiler_params=limited(4))).lower(x).compile()
    table = verdict_table.render([], Report.so_far().rule_verdicts, ["v6e"])
    assert table.endswith("doubtful, about 4.75 of 4 MiB")
