"""Each rule has a kernel that breaks it, and a neighbour that is silent."""

import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from rule_support import Kernel, Program, fetch, hbm, objections, vmem

import smalti
from kernel_support import BF16, F32, I32, like
from smalti import _native
from sparse_support import on_subcores, vector_mesh

ROOT = Path(__file__).parents[3]
I8, I16, U32, F16, F8 = jnp.int8, jnp.int16, jnp.uint32, jnp.float16, jnp.float8_e5m2
REGULAR = pltpu.SemaphoreType.REGULAR
ds = pl.ds


def on_two_chips(kernel, refusing, accepting):
    return [Kernel(kernel.body, *kernel.refs, tpu=tpu) for tpu in (refusing, accepting)]


def copy_of(index, *shape, dtype=F32, tpu=None):
    return Kernel(lambda n, x: fetch(x.at[index(n)]), hbm(*shape, dtype=dtype), tpu=tpu)


def load_of(index, *shape, dtype=F32, tpu=None):
    return Kernel(lambda n, x: x[index(n)], vmem(*shape, dtype=dtype), tpu=tpu)


def of_value(function, *shape, dtype=F32, tpu=None):
    return Kernel(lambda n, x: function(x[...]), vmem(*shape, dtype=dtype), tpu=tpu)


def product(lhs, rhs, result, tpu=None):
    def body(n, a, b):
        return lax.dot(a[...], b[...], preferred_element_type=result)

    return Kernel(body, vmem(128, 128, dtype=lhs), vmem(128, 128, dtype=rhs), tpu=tpu)


def gather(shape, axis, values=F32, indices=I32, tpu=None):
    def body(n, x, i):
        return jnp.take_along_axis(x[...], i[...], axis, mode="promise_in_bounds")

    return Kernel(body, vmem(*shape, dtype=values), vmem(*shape, dtype=indices), tpu=tpu)


def skewed(stride, tpu=None):
    return of_value(lambda x: pltpu.roll(x, 1, 1, stride=stride, stride_axis=0), 8, 512, tpu=tpu)


def by_queue(pushes, pops, tpu=None):
    def body(n, a, b):
        pltpu.matmul_push_rhs(b[...], staging_register=0, mxu_index=0)
        for i in range(pushes):
            pltpu.matmul_lhs_fifo(a[...], mxu_index=0, load_staged_rhs=None if i else 0)
        return sum(pltpu.matmul_pop_fifo((16, 256), F32, mxu_index=0) for _ in range(pops))

    return Kernel(body, vmem(16, 256, dtype=BF16), vmem(256, 256, dtype=BF16), tpu=tpu)


def in_dialect(declarations, ops, tpu=None):
    def make():
        text = f"""smalti.kernel @k() {{
          %o = smalti.output : tensor<8x128xf32> -> !smalti.ref<8x128xf32, vmem>
          {declarations}
          %c0 = arith.constant 0 : i32
          {ops}
        }}"""
        return smalti.load(text), []

    return Program(make, tpu)


def highest(lhs, rhs):
    """In the dialect, since newer JAX drops a precision that cannot matter."""
    return in_dialect(
        "",
        f"""%a = arith.constant dense<1.0> : vector<8x128x{lhs}>
        %b = arith.constant dense<1.0> : vector<128x128x{rhs}>
        %z = arith.constant dense<0.0> : vector<8x128xf32>
        %p = smalti.matmul %a, %b, %z precision highest
            : vector<8x128x{lhs}>, vector<128x128x{rhs}> -> vector<8x128xf32>
        smalti.store %p, %o[%c0, %c0] : vector<8x128xf32> -> !smalti.ref<8x128xf32, vmem>""",
    )


def accumulating(tpu):
    ops = """%b = arith.constant dense<1.0> : vector<256x256xbf16>
        %a = arith.constant dense<1.0> : vector<16x256xbf16>
        smalti.mxu_push %b unit 0 register 0 : vector<256x256xbf16>
        smalti.mxu_multiply %a unit 0 load 0 accumulator 0 : vector<16x256xbf16>"""
    return in_dialect("", ops, tpu)


def gather_of_iota(shape, element="i32", tpu=None):
    axis, vector = shape.count("x"), f"vector<{shape}x{element}>"
    ref = f"!smalti.ref<{shape}x{element}, vmem>"
    return in_dialect(
        f"%s = smalti.scratch : {ref}",
        f"""%i = smalti.iota axis {axis} : {vector}
        %g = smalti.gather %i[%i] axis {axis} : {vector}, {vector} -> {vector}
        smalti.store %g, %s[{", ".join(["%c0"] * (axis + 1))}] : {vector} -> {ref}""",
        tpu,
    )


def with_host(shape, ops, tpu):
    def make():
        text = f"""smalti.kernel @k(%i: arbitrary 2) {{
          %o = smalti.output : tensor<{shape}xf32> -> !smalti.ref<{shape}xf32, host>
          %v = smalti.scratch : !smalti.ref<1x8x128xf32, vmem>
          %s = smalti.scratch : !smalti.ref<dma_semaphore>
          %c0 = arith.constant 0 : i32
          {ops}
        }}"""
        return smalti.load(text), []

    return Program(make, tpu)


def to_host_page(page):
    ops = f"""%p = smalti.slice %o[{page}, %c0, %c0]
            : !smalti.ref<2x8x128xf32, host> -> !smalti.ref<1x8x128xf32, host>
        smalti.dma_start source(%v : !smalti.ref<1x8x128xf32, vmem>)
            target(%p : !smalti.ref<1x8x128xf32, host>, %s : !smalti.ref<dma_semaphore>)"""
    return with_host("2x8x128", ops, "v4")


def from_host(tpu):
    ops = """smalti.dma_start source(%o : !smalti.ref<1x8x128xf32, host>)
            target(%v : !smalti.ref<1x8x128xf32, vmem>, %s : !smalti.ref<dma_semaphore>)"""
    return with_host("1x8x128", ops, tpu)


def empty_window(rows):
    def make():
        array = f"tensor<{rows}x128xf32> -> !smalti.ref<{rows}x128xf32, vmem>"
        text = f"smalti.kernel @k() {{\n%x = smalti.input : {array}\n%o = smalti.output : {array}}}"
        return smalti.load(text), [like((rows, 128))]

    return Program(make)


def in_blocks(rows):
    def make():
        def copy(x_ref, o_ref):
            o_ref[...] = x_ref[...]

        x, block = like((64, 128), I8), pl.BlockSpec((rows, 128), lambda i: (i, 0))
        return pl.pallas_call(copy, x, grid=(64 // rows,), in_specs=[block], out_specs=block), [x]

    return Program(make, "7x")


def sparse_copy(array, index, part):
    def make():
        def kernel(x_ref, o_ref, stage):
            pltpu.sync_copy(x_ref.at[index], stage)

        scratch = [pltpu.VMEM(part, F32)]
        return pl.kernel(kernel, like(), mesh=vector_mesh(), scratch_types=scratch), [like(array)]

    return Program(make)


def sparse_gather(dtype):
    def make():
        def kernel(table, o_ref, ids, rows):
            pltpu.sync_copy(table.at[ids], rows)

        scratch = (pltpu.VMEM((16,), I32), pltpu.VMEM((16, 256), dtype))
        return on_subcores(kernel, like(), *scratch), [like((64, 256), dtype)]

    return Program(make)


def regular(index, *shape, tpu=None):
    return Kernel(lambda n, x: fetch(x.at[index], REGULAR), hbm(*shape), tpu=tpu)


def two_sums(keepdims):
    def body(x):
        total = x.sum(2, keepdims=keepdims).sum(1, keepdims=keepdims)
        return x - total.reshape(1, 1, 1)

    return of_value(body, 1, 4, 8)


TWO, ALL = slice(2), slice(None)
PAIRS = {
    "view-offset": [copy_of(lambda n, at=at: ds(at, 8), 64, 256) for at in (3, 8)],
    "view-size": [copy_of(lambda n: ds(8, 9), 64, width) for width in (256, 128)],
    "view-offset-within-tile": [
        copy_of(lambda n, w=w: (ds(n, 1), ds(0, w)), 64, 256) for w in (256, 128)
    ],
    "view-size-within-tile": [copy_of(lambda n: ds(0, 1), rows, 256) for rows in (64, 2)],
    "sparse-view-offset": [sparse_copy((64,), ds(at, 16), (16,)) for at in (4, 8)],
    "sparse-view-size": [sparse_copy((8, 512), (ALL, ds(0, w)), (8, w)) for w in (192, 256)],
    "strided-load-type": [load_of(lambda n: ds(0, 16, 2), 32, 128, dtype=t) for t in (BF16, F32)],
    "strided-load-lanes": [
        load_of(lambda n: (ALL, ds(0, 64, 2)), 8, 128),
        load_of(lambda n: (ds(0, 4, 2), ALL), 8, 128),
    ],
    "strided-load-width": [load_of(lambda n: ds(0, 4, 4), 16, width) for width in (256, 4)],
    "strided-store": [
        Kernel(lambda n, x: x.set(x[:8], ds(0, 8, 2)), vmem(16, w)) for w in (256, 128)
    ],
    "strided-access-at-lane": [
        load_of(lambda n, at=at: (ds(0, 8, 2), ds(at, 64)), 16, 128) for at in (64, 0)
    ],
    "unproven-index": [load_of(lambda n: ds(n, 8), 64, width) for width in (256, 128)],
    "unproven-index-in-deep-tile": on_two_chips(
        load_of(lambda n: ds(n * 8, 8), 64, 128, dtype=BF16), "7x", "v5e"
    ),
    "piece-of-run-time-row": [
        load_of(lambda n, w=w: (ds(n, 1), ds(0, w)), 16, 256) for w in (128, 256)
    ],
    "block-splits-tile": [in_blocks(8), in_blocks(32)],
    "mask-gains-axis": [
        of_value(lambda x: (x > 0)[:, None], 128),
        of_value(lambda x: (x.sum(1) > 0)[:, None], 8, 128),
    ],
    "narrow-vector-gains-axis": on_two_chips(
        of_value(lambda x: x[:, None], 256, dtype=BF16), "v5p", "v6e"
    ),
    "flat-reshape": [of_value(lambda x, w=w: x.reshape(-1, w), 512) for w in (64, 128)],
    "two-sums-broadcast": [two_sums(False), two_sums(True)],
    "gather-across-lanes": [gather((8, 256), 1), gather((16, 128), 1)],
    "row-gather": on_two_chips(gather((8, 128), 0), "v4", "v5e"),
    "gather-across-rows": [gather((16, 128), 0), gather((8, 256), 0)],
    "gather-widths": [gather((16, 128), 1, BF16, I32), gather((16, 128), 1, F32, I32)],
    "narrow-gather": [gather_of_iota("16x128", "i16", tpu) for tpu in ("v5e", "v6e")],
    "flat-gather": [gather_of_iota("128"), gather_of_iota("1x128")],
    "flat-roll": [
        Kernel(lambda n, x: pltpu.roll(x[...], n, 0), vmem(128)),
        Kernel(lambda n, x: pltpu.roll(x[...], n, 1), vmem(1, 128)),
    ],
    "skewed-roll": on_two_chips(skewed(1), "v4", "v5e"),
    "wide-skewed-roll": [skewed(32), skewed(16)],
    "highest-precision-of-narrow-types": [highest("bf16", "bf16"), highest("f32", "f32")],
    "highest-precision-of-mixed-types": [highest("f32", "bf16"), highest("f32", "f32")],
    "integer-matmul": on_two_chips(product(I8, I8, I32), "v4", "v5e"),
    "int32-matmul-on-v5": [product(t, t, I32, "v5e") for t in (I32, I8)],
    "int32-matmul": [product(t, t, I32) for t in (I32, I8)],
    "float8-matmul": on_two_chips(product(F8, F8, F32), "v4", "v5e"),
    "bf16-matmul": on_two_chips(product(BF16, BF16, F32), "v3", "v4"),
    "two-integer-widths": [product(I8, t, I32) for t in (jnp.int4, I8)],
    "float-sum-of-integers": on_two_chips(product(I8, I8, F32), "v6e", "7x"),
    "matrix-unit-queue": on_two_chips(by_queue(1, 1), "7x", "v6e"),
    "matrix-unit-accumulator": [accumulating("v6e"), accumulating("7x")],
    "queue-underflow": [by_queue(1, 2), by_queue(2, 2)],
    "queue-overflow": [by_queue(32, 32), by_queue(4, 4)],
    "narrow-scalar-arithmetic": [
        Kernel(lambda n, t=t: n.astype(t) * n.astype(t)) for t in (I16, I32)
    ],
    "narrow-vector-addition": [of_value(lambda x: x + x, 32, 128, dtype=t) for t in (I8, I16)],
    "narrow-vector-arithmetic": [of_value(lambda x: x * x, 32, 128, dtype=t) for t in (I8, I32)],
    "unsigned-vector-maximum": [
        of_value(lambda x: jnp.maximum(x, 1), 8, 128, dtype=t) for t in (U32, I32)
    ],
    "byte-comparison": on_two_chips(of_value(lambda x: x > 0, 32, 128, dtype=I8), "v4", "v5e"),
    "float16-load": [
        of_value(lambda x: x.astype(F32), 16, 128, dtype=F16),
        Kernel(lambda n, x: fetch(x), hbm(16, 128, dtype=F16)),
    ],
    "float16-value": [of_value(lambda x, t=t: x.astype(t), 16, 128) for t in (F16, BF16)],
    "select-between-masks": [
        of_value(lambda x: jnp.where(x > 0, x > 1, x < -1), 8, 128),
        of_value(lambda x: (x > 0) & (x > 1), 8, 128),
    ],
    "stochastic-rounding": on_two_chips(
        of_value(
            lambda x: pltpu.stochastic_round(x, pltpu.bitcast(x, U32), target_dtype=BF16), 16, 128
        ),
        "v4",
        "v5e",
    ),
    "regular-semaphore-with-many-strides": [
        regular((TWO,) * 5, 3, 3, 3, 3, 3, 128),
        regular((TWO, TWO), 3, 3, 3, 3, 3, 128),
    ],
    "dma-to-run-time-host-page": [to_host_page("%i"), to_host_page("%c0")],
    "dma-from-host-to-vmem": [from_host("v4"), from_host("v5e")],
    "short-dma": on_two_chips(copy_of(lambda n: (ds(n, 1), ds(0, 128)), 64, 256), "v3", "v4"),
    "regular-semaphore": on_two_chips(regular(..., 8, 128), "v5p", "v6e"),
    "narrow-indirect-dma": [sparse_gather(BF16), sparse_gather(F32)],
    "cmem-scratch": [
        in_dialect(f"%s = smalti.scratch : !smalti.ref<8x128xf32, {space}>", "", "v4")
        for space in ("cmem", "vmem")
    ],
    "internal-scratch": [Kernel(lambda n: n, internal_scratch_in_bytes=b) for b in (512, 1 << 20)],
    "empty-operand": [empty_window(0), empty_window(8)],
}
RULES = {rule.name: rule for rule in _native.rules()}


def test_every_rule_has_a_pair():
    assert sorted(PAIRS) == sorted(RULES)
    assert len(RULES) == len(_native.rules())


@pytest.mark.parametrize("name", PAIRS)
def test_a_rule_and_its_neighbour(name):
    refused, accepted = PAIRS[name]
    assert objections(refused) == {name: RULES[name].is_certain}
    assert objections(accepted) == {}


def test_the_page_is_written_from_the_table(tmp_path):
    page = tmp_path / "rules.md"
    page.write_bytes((ROOT / "docs/rules.md").read_bytes())
    subprocess.run([sys.executable, ROOT / "tools/rule_reference.py", page], check=True)
    assert page.read_text() == (ROOT / "docs/rules.md").read_text(), "run tools/rule_reference.py"


def test_a_stride_of_zero_may_repeat_a_wide_buffers_only_row():
    several, one = (load_of(lambda n: ds(0, 8, 0), rows, 256) for rows in (8, 1))
    assert objections(several) == {"strided-load-width": True}
    assert objections(one) == {}
