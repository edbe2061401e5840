"""Real data may hold the bits that stand for "undefined". That never changes a result."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas import tpu_sc as plsc
from numpy.testing import assert_array_equal

import smalti
from kernel_support import BF16, DMA, F32, HBM, I32, TILE, in_kernel, like, ramp, sample
from sparse_support import LANES, with_copies

F16 = jnp.float16


@pytest.fixture(params=["all", "none"])
def checks(request):
    with smalti.options(checks=request.param, accept="target-refusal in *: every type is tried"):
        yield request.param
    assert {finding.kind for finding in smalti.findings()} <= {"uninitialized"}


def words(x):
    return x.view(f"u{x.dtype.itemsize}")


def reserved(dtype):
    return words(np.asarray(lax.empty((1,), dtype)))[0]


def holding_the_pattern(shape, dtype, where, seed=0):
    x = sample(shape, dtype, seed)
    flat, rng = words(x).reshape(-1), np.random.default_rng(seed)
    if where == "one":
        flat[rng.integers(flat.size)] = reserved(dtype)
    elif where == "runs":
        for start in rng.integers(flat.size, size=6):
            flat[start : start + rng.integers(2, 300)] = reserved(dtype)
    else:
        flat[: flat.size // 2] = reserved(dtype)
    return x


@pytest.mark.parametrize("dtype", [F32, I32, BF16, F16])
def test_kernels_equal_numpy_bit_for_bit(checks, dtype):
    word = np.dtype(f"u{np.dtype(dtype).itemsize}")

    def kernel(x_ref, sums, halves, picks, masked, packed, scratch):
        x = pltpu.bitcast(x_ref[...], word)
        scratch[...] = x + 1
        sums[...] = scratch[...] * 3
        scratch[...] = x & 0xFF0 ^ 0x550
        halves[...] = scratch[...]
        picks[...] = jnp.where(x & 1 == 1, x - 7, x + 7)
        masked[...] = jnp.full(x.shape, 5, jnp.uint32)
        pltpu.store(masked, x.astype(jnp.uint32) ^ 9, mask=x & 0x100 == 0)
        packed[...] = x_ref.bitcast(jnp.uint8)[...] + 1

    outs = [like((32, 128), each) for each in (word, word, word, jnp.uint32)]
    outs.append(like((32 * word.itemsize, 128), jnp.uint8))
    rows, bytes_ = (pl.BlockSpec((n, 128), lambda i: (i, 0)) for n in (16, 16 * word.itemsize))
    call = pl.pallas_call(
        kernel,
        outs,
        grid=(2,),
        in_specs=[rows],
        out_specs=[rows] * 4 + [bytes_],
        scratch_shapes=[pltpu.VMEM((16, 128), word)],
    )
    call = jax.jit(call)
    for seed, where in enumerate(["one", "runs", "runs", "pages"]):
        data = holding_the_pattern((32, 128), dtype, where, seed)
        x = words(data)
        split = x[..., None].view(np.uint8).transpose(0, 2, 1).reshape(-1, 128)
        want = [
            (x + 1) * 3,
            x & 0xFF0 ^ 0x550,
            np.where(x & 1 == 1, x - 7, x + 7),
            np.where(x & 0x100 == 0, x ^ 9, 5),
            split + 1,
        ]
        for got, expected in zip(call(data), want, strict=True):
            assert_array_equal(got, expected)


@pytest.mark.parametrize("where", ["one", "runs", "pages"])
def test_reductions_and_matmuls(checks, where):
    def function(x):
        small = (x & 3).astype(F32)
        return x.sum(0, keepdims=True), x.min(1, keepdims=True), small @ small.T

    x = holding_the_pattern((32, 128), I32, where)
    small = x & 3
    want = [x.sum(0, np.int32)[None], x.min(1)[:, None], small @ small.T]
    for got, expected in zip(in_kernel(function, x), want, strict=True):
        assert_array_equal(got, expected)


def test_beside_undefined_bits_of_one_word(checks):
    def kernel(x_ref, o_ref, unwritten, both):
        both[...] = x_ref[...] & 0xFFFF00 | unwritten[...] << 24
        o_ref[...] = both[...] & 0xFFFFFF

    x = holding_the_pattern(TILE, I32, "runs")
    call = pl.pallas_call(kernel, x, scratch_shapes=[pltpu.VMEM(TILE, I32)] * 2)
    assert_array_equal(call(x), x & 0xFFFF00)


def test_as_the_mask_of_a_gather_and_a_scatter(checks):
    def body(x_ref, at_ref, gathered, scattered):
        x, at = x_ref[...], at_ref[...]
        odd = x & 1 == 1
        gathered[...] = jnp.where(odd, plsc.load_gather(x_ref, [at], mask=odd), 3)
        scattered[...] = at
        plsc.store_scatter(scattered, [at], x + 1, mask=~odd)

    x, at = ramp(LANES, dtype=np.int32), ramp(LANES, dtype=np.int32)[::-1].copy()
    words(x)[2:5] = reserved(I32)
    odd, scattered = x & 1 == 1, at.copy()
    scattered[at[~odd]] = x[~odd] + 1
    got = jax.jit(functools.partial(with_copies, body, [like((LANES,), I32)] * 2))(x, at)
    assert_array_equal(got, [np.where(odd, x[at], 3), scattered])


def test_sent_to_another_device(checks):
    def kernel(x_hbm, o_ref, near, sent, came):
        right = (lax.axis_index("x") + 1) % 4
        copy = pltpu.make_async_remote_copy(x_hbm, near, sent, came, (right,))
        copy.start()
        copy.wait()
        o_ref[...] = near[...] + 1

    scratch = [pltpu.VMEM(TILE, I32), DMA, DMA]
    call = pl.pallas_call(kernel, like(TILE, I32), in_specs=[HBM], scratch_shapes=scratch)
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))
    shift = jax.shard_map(
        call, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"), check_vma=False
    )
    x = holding_the_pattern((32, 128), I32, "runs")
    assert_array_equal(jax.jit(shift)(x), np.roll(x, 8, 0) + 1)


@pytest.mark.parametrize("dtype", [F32, I32, BF16, F16])
@pytest.mark.usefixtures("without_rules")
def test_undefined_data_is_still_found_after_a_kernel_has_copied_it(dtype):
    def half(o_ref):
        o_ref[:4] = jnp.ones((4, 128), dtype)

    with smalti.options(checks="none"):
        copied = in_kernel(lambda x: x, pl.pallas_call(half, like(TILE, dtype))())
    in_kernel(lambda x: x + x, copied)
    (finding,) = smalti.findings()
    assert "512 of the array's 1024 elements are undefined" in str(finding)


def test_stale_memory_under_a_doubtful_mask_is_still_marked():
    def kernel(x_ref, o_ref):
        pltpu.store(o_ref, x_ref[...], mask=x_ref[...] > 0)

    x = np.full(TILE, reserved(I32)).view(np.int32)
    with smalti.options(checks="none"):
        assert_array_equal(pl.pallas_call(kernel, x)(x), x)


@pytest.mark.parametrize("dtype", [F32, BF16, jnp.int8])
def test_a_large_empty_array_repeats_a_small_one(dtype):
    shape = (4099, 1031)
    make = jax.jit(lambda: lax.empty(shape, dtype))
    assert "smalti_fill" in make.lower().as_text()
    want = np.resize(words(np.asarray(lax.empty((64,), dtype))), shape)
    for _ in range(2):
        assert_array_equal(words(np.asarray(make())), want)


def test_a_large_empty_array_is_undefined_on_each_device():
    def kernel(x_ref, o_ref):
        o_ref[...] = x_ref[...]

    last = pl.BlockSpec(TILE, lambda _: (255, 7))
    call = pl.pallas_call(kernel, like(), grid=(1,), in_specs=[last])
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))
    each = jax.shard_map(
        lambda: call(lax.empty((2048, 1024), F32)),
        mesh=mesh,
        in_specs=(),
        out_specs=jax.P("x"),
        check_vma=False,
    )
    assert np.isnan(jax.jit(each)()).all()
    assert {finding.kind for finding in smalti.findings()} == {"uninitialized"}


def test_a_matmul_computes_with_last_rows_that_only_look_undefined():
    a = np.concatenate([sample((32, 128), jnp.int8), lax.empty((32, 128), jnp.int8)])
    b = sample((128, 128), jnp.int8, 1)
    product = in_kernel(lambda a, b: jnp.dot(a, b, preferred_element_type=I32), a, b)
    assert_array_equal(product, a.astype(np.int32) @ b)
    assert [finding.kind for finding in smalti.findings()] == ["uninitialized"]
