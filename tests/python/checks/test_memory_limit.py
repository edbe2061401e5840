"""Buffers against SMEM and VMEM. The rules are those that libtpu shows for v6e."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_support import X, attempt, build, vmem
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
from kernel_support import BF16, F32, HBM, I32, SMEM, TILE, VMEM, like, ramp

KIND = "memory-limit"
MIB = 2**20


def test_block_table_exceeds_smem(faulty, expect, emulate):
    def kernel(table_ref, page_ref, o_ref):
        o_ref[...] = page_ref[...]

    page = pl.BlockSpec((None, *TILE), lambda i, table_ref: (table_ref[i, i], 0, 0))
    spec = pltpu.PrefetchScalarGridSpec(1, (4,), [page], pl.BlockSpec(TILE, lambda i, _: (i, 0)))
    call = pl.pallas_call(kernel, like((32, 128)), grid_spec=spec)
    table, pages = np.full((64, 4608 if faulty else 3072), 2, np.int32), ramp(3, *TILE)
    with emulate("7x"):
        expect(KIND, lambda: call(table, pages), np.tile(pages[2], (4, 1)))  # fault


def test_double_buffers_exceed_scoped_vmem(faulty, expect):
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...] + 1.0

    x = np.ones((2 * 2176, 1024), np.float32)
    rows, steps = (2176, 2) if faulty else (1088, 4)
    block = pl.BlockSpec((rows, 1024), lambda i: (i, 0))
    call = build(kernel, like(x.shape), grid=(steps,), ins=[block], outs=block)
    expect(KIND, lambda: call(x), x + 1, report=True)  # fault


def limited(mebibytes):
    return pltpu.CompilerParams(vmem_limit_bytes=int(mebibytes * MIB))


def windows(block, grid=(2,), dtype=F32, *, blocks=2, index=lambda i, *_: i, limit=1, **spec):
    """An input and an output window, under a limit of 1 MiB."""

    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...]

    x = np.zeros((block[0] * blocks, *block[1:]), dtype)
    window = pl.BlockSpec(block, lambda *at: (index(*at), *[0] * (len(block) - 1)), **spec)
    specs = {"grid": grid, "ins": [window], "outs": window}
    return build(kernel, like(x.shape, dtype), **specs, compiler_params=limited(limit))(x)


def by_dma(x_ref, o_ref, buf):
    pltpu.sync_copy(x_ref, buf.at[:8])
    o_ref[...] = buf[:8]


def barely(x_ref, o_ref, buf):
    buf[:8] = x_ref[...]
    o_ref[...] = buf[:8]


def shifted(x_ref, o_ref, buf):
    buf[:16] = jnp.concat([x_ref[...]] * 2)
    o_ref[...] = buf[8:16]


def never_read(x_ref, o_ref, buf):
    buf[pl.ds(pl.program_id(0) * 8, 8)] = o_ref[...] = x_ref[...]


def scratch(use, space=VMEM):
    specs = {"grid": (2,), "ins": [space], "scratch": [vmem(2560, 128)]}
    return build(use, **specs, compiler_params=limited(1))(X)


def scopes(rows, count):
    def kernel(x_ref, o_ref):
        for _ in range(count):
            pl.run_scoped(lambda buf: by_dma(x_ref, o_ref, buf), vmem(rows, 128))

    return build(kernel, ins=[HBM], compiler_params=limited(1))(X)


def table(*shape):
    def kernel(table_ref, o_ref):
        o_ref[...] = jnp.full(TILE, table_ref[(0,) * len(shape)])

    return build(kernel, like(dtype=I32), grid=(2,), ins=[SMEM])(np.zeros(shape, np.int32))


# A block of f32[512, 128] is a quarter of the limit.
PROBES = {
    "exactly-full": (None, lambda: windows((512, 128))),
    "one-tile-over": ("error", lambda: windows((520, 128))),
    "raised-limit": (None, lambda: windows((520, 128), limit=2)),
    "single-buffered": (None, lambda: windows((768, 128), pipeline_mode=pl.Buffered(1))),
    "single-step": (None, lambda: windows((768, 128), (1,))),
    "single-step-over": ("error", lambda: windows((1280, 128), (1,))),
    "constant-index": (None, lambda: windows((768, 128), index=lambda i: 1)),
    "index-along-unit-axis": (None, lambda: windows((768, 128), (1, 2))),
    "whole-array": (None, lambda: windows((768, 128), (2, 1), blocks=1, index=lambda i, j: j)),
    "whole-array-over": ("warning", lambda: windows((1280, 128), (1,), blocks=1)),
    "whole-array-no-room": ("error", lambda: windows(TILE, (1,), blocks=1, limit=1 / 4096)),
    "one-column": ("warning", lambda: windows((640, 1))),
    "one-long-column": ("error", lambda: windows((640, 1), blocks=500)),
    "one-row": (None, lambda: windows((512, 1, 128))),
    "three-rows": ("warning", lambda: windows((144, 3, 128))),
    "nine-rows": ("warning", lambda: windows((36, 9, 128))),
    "one-row-bf16": ("warning", lambda: windows((640, 1, 128), dtype=BF16)),
    "24-rows-bf16": (None, lambda: windows((36, 24, 128), dtype=BF16)),
    "eight-rows-int8": (None, lambda: windows((192, 8, 128), dtype=jnp.int8)),
    "scratch": ("error", lambda: scratch(by_dma, HBM)),
    "scratch-barely-used": ("warning", lambda: scratch(shifted)),
    "scratch-read-as-written": (None, lambda: scratch(barely)),
    "scratch-never-read": (None, lambda: scratch(never_read)),
    "scope": ("error", lambda: scopes(2560, 1)),
    "scopes-in-turn": (None, lambda: scopes(1280, 2)),
    "smem-flat": (None, lambda: table(250_000)),
    "smem-flat-over": ("error", lambda: table(290_000)),
    "smem-narrow": (None, lambda: table(1900, 4)),
    "smem-narrow-over": ("error", lambda: table(4096, 4)),
    "smem-one-row": (None, lambda: table(1, 200_000)),
    "smem-three-rows": ("error", lambda: table(3, 70_000)),
}


@pytest.mark.parametrize("name", PROBES)
def test_limits(name):
    severity, run = PROBES[name]
    _, findings = attempt(run)
    severities = [finding.severity for finding in findings if finding.kind == KIND]
    assert severities == ([severity] if severity else [])


def accumulating(steps):
    """Its windows take 0.75 MiB of the 1 that it may use, and its sums 0.5 MiB more."""

    def kernel(x_hbm, o_hbm, sums):
        def step(x_ref, o_ref):
            @pl.when(pl.program_id(1) == 0)
            def _():
                sums[...] = jnp.zeros_like(sums)

            sums[...] += x_ref[...].astype(F32)
            o_ref[...] = sums[...].astype(BF16)

        pltpu.emit_pipeline(
            step,
            grid=(2, steps),
            in_specs=pl.BlockSpec((1024, 128), lambda i, k: (i, k)),
            out_specs=pl.BlockSpec((1024, 128), lambda i, _: (i, 0)),
        )(x_hbm, o_hbm)

    specs = {"ins": [HBM], "outs": HBM, "scratch": [vmem(1024, 128)]}
    call = build(kernel, like((2048, 128), BF16), **specs, compiler_params=limited(1))
    return jax.jit(call).lower(like((2048, 128 * steps), jnp.int8))


def test_the_sums_of_a_single_step_take_no_room():
    accumulating(steps=1).compile()
    assert smalti.findings() == []
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"take 1\.25 MiB"):
        accumulating(steps=2).compile()


def two_windows():
    """Of 20 MiB each, after a grid's bound and a prefetch."""

    def kernel(_, x_ref, o_ref):
        o_ref[...] = x_ref[...]

    def call(steps, x):
        block = pl.BlockSpec((2560, 1024), lambda i, _: (i, 0))
        spec = pltpu.PrefetchScalarGridSpec(1, (steps[0],), [block], block)
        return pl.pallas_call(kernel, x, grid_spec=spec)(steps, x)

    return jax.jit(call).lower(like((1,), I32), like((5120, 1024)))


@pytest.mark.every_jax
def test_shapes_suffice_and_the_error_has_the_compilers_words():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"^RESOURCE_EXHAUSTED") as caught:
        two_windows().compile()
    for words in (
        "Ran out of memory in memory space vmem",
        "size 40.00M and limit 32.00M exceeded scoped vmem limit by 8.00M",
        "input window allocation for operator input 1. The window shape is f32[2560,1024], while "
        "the full shape is f32[5120,1024]. This allocation has 2 buffering levels.",
        "output window allocation for operator output 0",
    ):
        assert words in str(caught.value)


def test_each_compilation_has_its_own_limit():
    two_windows().compile({"xla_tpu_scoped_vmem_limit_kib": 40 * 1024})
    assert smalti.findings() == []
    for _ in range(2):
        with pytest.raises(jax.errors.JaxRuntimeError, match=KIND):
            two_windows().compile()
    assert len(smalti.findings()) == 1


def test_a_kernel_that_is_accepted_runs():
    with smalti.options(accept=f"{KIND} in kernel: XLA keeps the array in VMEM"):
        assert not windows((520, 128)).any()
    assert smalti.findings() == []


@pytest.mark.parametrize(("chip", "fits"), [("v5e", False), ("v5p", True)])
def test_arrays_past_the_chips_hbm_are_refused_before_they_exist(chip, fits, emulate):
    def kernel(x_ref, huge_ref):
        pass

    call = build(kernel, like((5 * 2**20, 1024)), ins=[HBM], outs=HBM)
    with emulate(chip):
        lowered = jax.jit(call).lower(X)
        if not fits:
            with pytest.raises(jax.errors.JaxRuntimeError, match=r"`huge_ref` takes 21\.5 GB"):
                lowered.compile()
        else:
            lowered.compile()
    assert [finding.kind for finding in smalti.findings()] == [KIND] * (not fits)


LARGE = like((3 << 20, 1024))  # A v6e has room for two of these, and not for three.


def of_two(a, b):
    def kernel(a_ref, b_ref, o_ref):
        pass

    return build(kernel, LARGE, ins=[HBM, HBM], outs=HBM)(a, b)


def on_one_device(function):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("x",))
    return jax.shard_map(function, mesh=mesh, in_specs=jax.P(), out_specs=jax.P(), check_vma=False)


def looped(a, b):
    return jax.lax.fori_loop(0, 2, lambda _, total: total + jax.jit(of_two)(a, b)[0, 0], 0.0)


WAYS_TO_A_CALL = {
    "direct": of_two,
    "jit": jax.jit(jax.jit(of_two)),
    "returned": lambda a, b: of_two(a, jax.jit(lambda x: x)(b)),
    "shard_map": lambda a, b: on_one_device(of_two)(a, b),
    "loop": lambda a, b: jax.jit(looped)(a, b),
    "branch": lambda a, b: jax.lax.cond(a[0, 0] > 0, of_two, lambda a, b: a, a, b),
    "remat": jax.checkpoint(of_two),
    "same op twice": lambda a, b: of_two(-a, -b),
}


@pytest.mark.every_jax
@pytest.mark.parametrize("call", WAYS_TO_A_CALL.values(), ids=WAYS_TO_A_CALL)
def test_an_array_that_is_two_operands_takes_hbm_once(call):
    jax.jit(lambda a: call(a, a)).lower(LARGE).compile()
    assert smalti.findings() == []
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"take 38\.7 GB of HBM"):
        jax.jit(call).lower(LARGE, LARGE).compile()


@pytest.mark.every_jax
def test_operands_that_start_as_one_array_may_part():
    inner = jax.jit(of_two)

    def in_a_loop(a):
        return jax.lax.fori_loop(0, 2, lambda _, pair: (pair[0], inner(*pair)), (a, a))

    for function in (in_a_loop, lambda a: inner(a, inner(a, a))):
        with pytest.raises(jax.errors.JaxRuntimeError, match=KIND):
            jax.jit(function).lower(LARGE).compile()


def test_a_call_past_this_machines_memory_is_refused_by_name():
    def kernel(x_ref, o_ref, *spaces):
        for space in spaces:
            space[:8] = x_ref[...]
        o_ref[...] = spaces[0][:8]

    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    call = build(kernel, scratch=[vmem(2**22, 128)] * (2 * memory // 2**30))
    refused = pytest.raises(jax.errors.JaxRuntimeError, match=r"2048 MiB: `spaces\[0\]` is VMEM")
    with smalti.options(checks="none"), refused:
        call(X).block_until_ready()
    assert [finding.kind for finding in smalti.findings()] == ["unsupported"]
