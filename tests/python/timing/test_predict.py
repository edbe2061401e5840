"""Expected times come from v5e's published rates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from timing_support import V5E_BYTES, V5E_FLOPS, V5E_LINK_BYTES, doubling, make_matmul, profile_of

import smalti
from kernel_support import BF16, DMA, F32, HBM, I32, SMEM, ints, like
from pod_support import beside, on_each, send
from smalti._base.options import current_options, override_options

BIG = like((65536, 1024))
BIG_BYTES = 4 * 65536 * 1024


@pytest.fixture(autouse=True)
def _on_v5e(emulate):
    with emulate("v5e"):
        yield


def seconds(function, *args):
    return smalti.predict(function, *args).seconds


@pytest.mark.every_jax
def test_large_blocks_reach_the_matrix_units_peak_without_their_arrays():
    x = like((65536, 65536), BF16)
    ideal = 2 * 65536**3 / V5E_FLOPS
    assert ideal < smalti.predict(make_matmul(2048, 2048, 2048), x, x).kernel_seconds < 1.15 * ideal
    assert not smalti.findings()


def test_an_elementwise_kernel_runs_at_the_bandwidth_of_hbm():
    assert 1 < seconds(doubling(65536), BIG) / (2 * BIG_BYTES / V5E_BYTES) < 1.25


def test_small_blocks_and_single_buffers_cost_time():
    usual = seconds(doubling(65536), BIG)
    assert seconds(doubling(65536, block=8), BIG) > 2 * usual
    assert seconds(doubling(65536, block=128, pipeline_mode=pl.Buffered(1)), BIG) > 1.1 * usual


def test_two_cores_share_a_parallel_axis(emulate):
    def on_cores(semantics):
        def square(x_ref, o_ref):
            o_ref[...] = jnp.dot(x_ref[...], x_ref[...], preferred_element_type=F32).astype(BF16)

        x, block = (
            like((64, 2048, 2048), BF16),
            pl.BlockSpec((None, 2048, 2048), lambda i: (i, 0, 0)),
        )
        params = pltpu.CompilerParams((semantics,))
        return seconds(
            pl.pallas_call(
                square, x, grid=(64,), in_specs=[block], out_specs=block, compiler_params=params
            ),
            x,
        )

    with emulate("v5p"):
        assert on_cores("arbitrary") / on_cores("parallel") == pytest.approx(2, rel=0.05)


def summing(*, overlaps):
    """Sums as many blocks of a table as `count` says, in the order that `order` gives."""

    def kernel(count_ref, order_ref, table, o_ref, stage, sems):
        def copy(i):
            return pltpu.make_async_copy(table.at[order_ref[i]], stage.at[i % 2], sems.at[i % 2])

        o_ref[...] = jnp.zeros_like(o_ref)
        if overlaps:
            copy(0).start()

        @pl.loop(0, count_ref[0])
        def _(i):
            pl.when(i + 1 < count_ref[0])(copy(i + 1).start) if overlaps else copy(i).start()
            copy(i).wait()
            o_ref[...] += jnp.dot(stage[i % 2], stage[i % 2])

    scratch = [pltpu.VMEM((2, 512, 512), F32), DMA((2,))]
    call = pl.pallas_call(
        kernel, like((512, 512)), in_specs=[SMEM, SMEM, HBM], scratch_shapes=scratch
    )
    return lambda count, order, table: call(count, order, table)


ORDER, TABLE = like((256,), I32), like((256, 512, 512))


def test_dmas_overlap_compute_only_if_the_kernel_lets_them():
    fetching = 256 * 2**20 / V5E_BYTES
    assert fetching < seconds(summing(overlaps=True), ints(256), ORDER, TABLE) < 1.5 * fetching
    assert seconds(summing(overlaps=False), ints(256), ORDER, TABLE) > 2 * fetching


@pytest.mark.every_jax
def test_xla_ops_that_feed_a_loop_bound_are_evaluated():
    def function(lengths, order, table):
        return summing(overlaps=True)(jnp.cumsum(lengths)[-1:], order, table * 2)

    few, many = (smalti.predict(function, ints(n, n), ORDER, TABLE) for n in (32, 128))
    assert many.kernel_seconds / few.kernel_seconds == pytest.approx(4, rel=0.1)


@pytest.mark.every_jax
def test_an_abstract_argument_that_decides_control_flow_is_named():
    def function(batch, table):
        return summing(overlaps=True)(batch["lengths"].sum(keepdims=True), batch["order"], table)

    with pytest.raises(ValueError, match=r"values in `batch\['lengths'\]`, which decide"):
        smalti.predict(function, {"lengths": like((2,), I32), "order": ORDER}, TABLE)


def test_a_branch_on_a_vector_needs_that_vector_alone():
    def kernel(flags_ref, x_ref, o_ref):
        @pl.when(flags_ref[...].sum() > 0)
        def _():
            o_ref[...] = jnp.sin(x_ref[...])

    x = like((512, 1024))

    def function(flags, x):
        return pl.pallas_call(kernel, x)(flags, x)

    off, on = (seconds(function, np.full((8, 128), n, np.int32), x) for n in (0, 1))
    assert on > off + 5e-6
    with pytest.raises(ValueError, match="values in `flags`, which"):
        seconds(function, like((8, 128), I32), x)


def test_a_kernel_whose_result_decides_anothers_loop_is_run():
    def count(n_ref, o_ref):
        o_ref[0] = 2 * n_ref[0]

    def function(n, order, table):
        twice = pl.pallas_call(count, n, in_specs=[SMEM], out_specs=SMEM)(n)
        return summing(overlaps=True)(twice, order, table)

    direct = seconds(summing(overlaps=True), ints(200), ORDER, TABLE)
    assert seconds(function, ints(100), ORDER, TABLE) == pytest.approx(direct, rel=0.02)


@pytest.mark.every_jax
def test_loops_and_branches_of_xlas_count_as_often_as_they_run():
    def function(times, x):
        def step(i, x):
            return lax.cond(i % 2 == 0, doubling(65536), lambda x: x, x)

        return lax.fori_loop(0, times, step, x)

    once = smalti.predict(doubling(65536), BIG).kernel_seconds
    assert smalti.predict(function, np.int32(10), BIG).kernel_seconds == pytest.approx(5 * once)
    with pytest.raises(ValueError, match="`times`"):
        smalti.predict(function, like((), I32), BIG)


@pytest.mark.parametrize(
    ("function", "passes"),
    [
        (lambda x: x + 1, 2),
        (lambda x: jnp.where(x > 0, jnp.exp(x), 2 * x).T, 2),
        (lambda x: x.sum(), 1),
        (lambda x: x - x.mean(), 3),
        (lambda x: (x + 1,) * 2, 4),
        (lambda x: doubling(65536)(x.T.T.reshape(64, 1024, 1024).reshape(x.shape)), 0),
        (lambda x: doubling(1024)(x[:1024]), 2 / 64),
    ],
)
def test_xlas_ops_fuse_and_pass_over_memory(function, passes):
    prediction = smalti.predict(function, BIG)
    ideal = passes * BIG_BYTES / V5E_BYTES
    in_xla = sum(op.seconds for op in prediction.other_ops if op.name != "launching kernels")
    assert ideal <= in_xla <= 1.6 * ideal
    parts = [op.seconds for op in prediction.other_ops] + [
        k.calls * k.seconds for k in prediction.kernels
    ]
    assert prediction.low_seconds < sum(parts) == pytest.approx(prediction.seconds)
    assert prediction.seconds < prediction.high_seconds


def test_a_plain_dot_is_bound_by_the_matrix_units():
    x = like((8192, 8192), BF16)
    assert seconds(jnp.dot, x, x) == pytest.approx(2 * 8192**3 / V5E_FLOPS, rel=0.05)


def shifting(x):
    def kernel(x_ref, o_ref, sent, came):
        send(x_ref, o_ref, sent, came, beside(1)).start()
        send(x_ref, o_ref, sent, came, beside(1)).wait()

    return pl.pallas_call(
        kernel, like(x.shape), in_specs=[HBM], out_specs=HBM, scratch_shapes=[DMA, DMA]
    )(x)


@pytest.mark.every_jax
def test_a_dma_between_chips_runs_at_the_bandwidth_of_a_link():
    assert seconds(on_each(shifting), BIG) == pytest.approx(
        BIG_BYTES / 4 / V5E_LINK_BYTES, rel=0.02
    )


def test_a_loop_around_a_shard_map():
    def function(x):
        return lax.fori_loop(0, 3, lambda _, x: on_each(shifting)(x) * 2, x)

    assert smalti.predict(function, BIG).kernel_seconds == pytest.approx(
        3 * smalti.predict(on_each(shifting), BIG).kernel_seconds
    )


def test_nothing_is_printed_or_changed(capsys):
    def function(key, ref, x):
        jax.debug.print("{}", x[0, 0], ordered=True)
        ref[...] += jax.random.normal(key)
        return doubling(65536)(x)

    ref = jax.new_ref(jnp.zeros(()))
    assert seconds(function, jax.eval_shape(jax.random.key, 0), ref, BIG) > 0
    assert ref[...] == 0
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("wrap", [lambda function: function, jax.jit], ids=["plain", "jitted"])
def test_a_ref_that_is_closed_over_is_as_one_that_is_passed(wrap):
    def step(ref, x):
        ref[...] = lax.fori_loop(0, 3, lambda _, y: doubling(512)(y), ref[...] + x)

    before = np.full((512, 1024), 5, np.float32)
    ref = jax.new_ref(jnp.asarray(before))
    for x in (before, like(before.shape)):
        assert seconds(wrap(lambda x: step(ref, x)), x) == seconds(step, ref, x)
        np.testing.assert_array_equal(ref[...], before)


def test_a_ref_that_is_only_read_costs_what_an_array_does():
    x = jnp.ones((512, 1024))
    assert seconds(lambda ref: ref[...].sum(), jax.new_ref(x)) == seconds(jnp.sum, x)


def test_a_chip_without_figures_is_refused(emulate):
    with emulate("v3"), pytest.raises(ValueError, match="no timing model for TPU v3"):
        seconds(jnp.exp, BIG)


@given(st.integers(1, 6), st.booleans(), st.sampled_from(["v4", "v5e", "7x"]))
def test_a_dry_run_takes_the_time_of_a_whole_one(count, overlaps, tpu):
    args = (
        ints(count),
        np.arange(6, dtype=np.int32)[::-1].copy(),
        np.ones((6, 512, 512), np.float32),
    )
    assert_dry_as_whole(summing(overlaps=overlaps), args, tpu)


def assert_dry_as_whole(function, args, tpu):
    whole = profile_of(function, *args, tpu=tpu)
    with override_options(current_options().updated(tpu=tpu)):
        assert smalti.predict(function, *args).kernel_seconds == pytest.approx(
            whole.seconds, rel=1e-9
        )


def test_so_do_library_kernels():
    from jax.experimental.pallas.ops.tpu import megablox, paged_attention

    x, weights = np.ones((512, 256), BF16), np.ones((3, 256, 256), BF16)
    assert_dry_as_whole(
        lambda *a: megablox.gmm(*a, F32, (128, 128, 128)), (x, weights, ints(100, 0, 412)), "v5p"
    )
    q, pages = np.ones((2, 8, 128), BF16), np.ones((2, 16, 16, 128), BF16)
    args = q, pages, pages, ints(20, 128), np.arange(16, dtype=np.int32).reshape(2, 8)
    assert_dry_as_whole(
        lambda *a: paged_attention.paged_attention(*a, pages_per_compute_block=2), args, "v6e"
    )


def test_so_does_a_gather_on_a_sparse_core(emulate):
    from jax.experimental.pallas import tpu_sc as plsc

    def gather(table, rows):
        mesh = plsc.VectorSubcoreMesh(
            core_axis_name="core", subcore_axis_name="subcore", num_cores=1
        )

        def kernel(table_ref, rows_ref, o_ref, offsets, stage):
            own = pl.ds(8 * lax.axis_index("subcore"), 8)
            pltpu.sync_copy(rows_ref.at[own], offsets)
            pltpu.sync_copy(table_ref.at[offsets], stage)
            plsc.subcore_barrier()
            pltpu.sync_copy(stage, o_ref.at[own])

        scratch = [pltpu.VMEM((8,), I32), pltpu.VMEM((8, 128), F32)]
        return pl.kernel(kernel, like((128, 128)), mesh=mesh, scratch_types=scratch)(table, rows)

    table = np.ones((512, 128), np.float32)
    assert_dry_as_whole(gather, (table, np.arange(128, dtype=np.int32) * 3), "v6e")
    with emulate("v6e"):
        assert seconds(gather, like(table.shape), like((128,), I32)) > 0
