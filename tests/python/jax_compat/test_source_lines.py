"""A kernel is cited at its own lines, wherever JAX traces it."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu import splash_attention

import sample_kernels
import smalti
from kernel_support import HBM, TILE, tensor_core_mesh
from sample_kernels import X, like
from smalti._base.options import current_options, override_options
from smalti._session import debugger

pytestmark = pytest.mark.every_jax
line_of = functools.partial(sample_kernels.line_of, file=__file__)


def racer(x_hbm, o_hbm):
    def scoped(buffer, sem):
        fetch = pltpu.make_async_copy(x_hbm, buffer, sem)
        fetch.start()
        buffer[...] = jnp.full(TILE, 7.0)  # race
        fetch.wait()
        pltpu.sync_copy(buffer, o_hbm)

    pl.run_scoped(scoped, pltpu.VMEM(TILE, np.float32), pltpu.SemaphoreType.DMA)


def by_pallas_call(x):
    call = pl.pallas_call(lambda *refs: racer(*refs), like(x), in_specs=[HBM], out_specs=HBM)
    return call(x)  # call of by_pallas_call


def by_kernel(x):
    mesh = tensor_core_mesh()
    call = pl.kernel(lambda *refs: racer(*refs), like(x), mesh=mesh)
    return call(x)  # call of by_kernel


def by_pipeline(x):
    def step(x_ref, o_ref):
        o_ref[pl.ds(jnp.int32(7) + 1, 1)] = x_ref[:1]  # stray

    block = pl.BlockSpec(TILE, lambda i: (i, 0))
    pipeline = pltpu.emit_pipeline(step, grid=(1,), in_specs=[block], out_specs=[block])
    call = pl.pallas_call(lambda *refs: pipeline(*refs), like(x), in_specs=[HBM], out_specs=HBM)
    return call(x)  # call of by_pipeline


def by_index_map(x):
    block = pl.BlockSpec(TILE, lambda i: (i + 1, 0))  # index map
    copy = lambda x_ref, o_ref: o_ref.set(x_ref[...])  # noqa: E731
    return pl.pallas_call(copy, like(x), grid=(1,), in_specs=[block])(x)  # call of by_index_map


def in_backward_rule(call):
    f = jax.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (call(g),))
    return jax.grad(lambda x: f(x).sum())


def in_forward_rule(call):
    f = jax.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, call(x)), lambda saved, g: (saved * g,))
    return jax.grad(jax.checkpoint(lambda x: f(x).sum()))


def in_jvp_rule(call):
    f = jax.custom_jvp(lambda x: x)
    f.defjvp(lambda xs, ts: (xs[0], call(xs[0]) * ts[0]))
    return jax.grad(jax.jit(lambda x: f(x).sum()))


def in_vmap_rule(call):
    f = jax.custom_batching.custom_vmap(lambda x: x)
    f.def_vmap(lambda _, __, x: (call(x), True))
    return jax.vmap(jax.jit(f))


def in_scan_of_backward_rule(call):
    f = jax.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (jax.jit(lambda g: call(g))(g),))
    return jax.grad(lambda x: jax.lax.scan(lambda c, _: (f(c), None), x, length=2)[0].sum())


def cited_lines(function):
    with pytest.raises(jax.errors.JaxRuntimeError):
        jax.block_until_ready(function(X))
    (finding,) = (each for each in smalti.findings() if each.severity == "error")
    return [at.line for at in finding.locations if at.file == __file__]


@pytest.mark.parametrize(
    "rule", [in_backward_rule, in_forward_rule, in_jvp_rule, in_vmap_rule, in_scan_of_backward_rule]
)
@pytest.mark.parametrize("transform", [jax.jit, lambda f: f], ids=["jit", "eager"])
def test_each_kind_of_rule(rule, transform):
    lines = cited_lines(transform(rule(by_pallas_call)))
    assert (lines[0], lines[-1]) == (line_of("race"), line_of("call of by_pallas_call"))


@pytest.mark.parametrize(
    ("call", "marker"), [(by_kernel, "race"), (by_pipeline, "stray"), (by_index_map, "index map")]
)
def test_each_kind_of_kernel(call, marker):
    lines = cited_lines(jax.jit(in_backward_rule(call)))
    assert (lines[0], lines[-1]) == (line_of(marker), line_of(f"call of {call.__name__}"))


def test_a_breakpoint_in_a_backward_kernel(monkeypatch):
    def triple(x_ref, o_ref):
        o_ref[...] = x_ref[...] * 3  # breakpoint

    pauses = []
    monkeypatch.setattr(
        debugger, "on_pause", lambda at: pauses.append((at.kernel, *at.stack[-1][:2]))
    )
    with smalti.options(break_at=f"{__file__}:{line_of('breakpoint')}"):
        gradient = jax.jit(in_backward_rule(pl.pallas_call(triple, like(X))))(X)
        np.testing.assert_array_equal(gradient, np.full(TILE, 3))
    assert pauses == [("triple", __file__, line_of("breakpoint"))]


def test_the_gradient_of_splash_attention(tmp_path):
    mask = splash_attention.MultiHeadMask([splash_attention.CausalMask((128, 128))])
    attend = splash_attention.make_splash_mha_single_device(mask)
    q = jnp.ones((1, 128, 128))
    with override_options(current_options().updated(dump=tmp_path)):
        jax.jit(jax.grad(lambda *qkv: attend(*qkv).sum(), (0, 1, 2))).lower(q, q, q)
    kernels = list(tmp_path.iterdir())
    assert len(kernels) == 3
    for kernel in kernels:
        lines = re.findall(r'splash_attention_kernel\.py":(\d+)', kernel.read_text())
        assert len(set(lines)) > 20, kernel.name


@pytest.mark.skipif(not hasattr(pl, "RefUnion"), reason="an older JAX")
def test_a_ref_after_a_union_keeps_its_name():
    def kernel(x_hbm, o_hbm):
        def scoped(union, last):
            pltpu.sync_copy(x_hbm, last)
            last[pl.ds(pl.program_id(0) + 8, 1)] = last[:1]
            pltpu.sync_copy(last, o_hbm)

        tile = pltpu.VMEM(TILE, np.float32)
        pl.run_scoped(scoped, pl.RefUnion(tile, (tile, tile)), tile)

    call = pl.pallas_call(kernel, like(X), grid=(1,), in_specs=[HBM], out_specs=HBM)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"out-of-bounds.*`last`"):
        call(X).block_until_ready()
