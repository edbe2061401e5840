"""Times that follow by hand from published latencies, instruction counts and rates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from timing_support import V5E_BYTES, V5E_LINK_BYTES, doubling

import smalti
from kernel_support import BF16, DMA, F32, HBM, I32, like

V4_HERTZ = 1.05e9


def cycles_of(step, x):
    """Of one turn of a loop on a v4."""

    def seconds(turns):
        def kernel(x_ref, o_ref):
            o_ref[...] = lax.fori_loop(0, turns, lambda _, value: step(value), x_ref[...])

        return smalti.predict(pl.pallas_call(kernel, x), x).kernel_seconds

    return (seconds(200) - seconds(100)) / 100 * V4_HERTZ


def repeated(step, times):
    def steps(x):
        for _ in range(times):
            x = step(x)
        return x

    return steps


@pytest.mark.parametrize(
    ("step", "x", "cycles"),
    [
        (repeated(lambda x: x + 1, 100), like(), 100 * 2),
        (repeated(lambda x: x + 1, 100), like((64, 128)), 100 * 8 / 2),
        (repeated(lambda x: pltpu.roll(x, 1, 1), 10), like(), 10 * 69),
        (repeated(lambda x: x - x.max(1, keepdims=True), 10), like(), 10 * (79 + 2)),
        (lambda x: x * x, like((128, 128), I32), 16 * 33 / 2),
    ],
)
def test_latency_or_throughput_decides(step, x, cycles, emulate):
    with emulate("v4"):
        assert cycles_of(step, x) == pytest.approx(cycles, rel=0.05)


def test_int4_multiplies_twice_as_fast_as_int8(emulate):
    def seconds(dtype):
        def kernel(x_ref, o_ref):
            @pl.loop(0, 100)
            def _(_):
                o_ref[...] = lax.dot(x_ref[...], x_ref[...], preferred_element_type=I32)

        x = like((2048, 2048), dtype)
        return smalti.predict(pl.pallas_call(kernel, like(x.shape, I32)), x).kernel_seconds

    with emulate("v5e"):
        assert seconds(jnp.int8) / seconds(jnp.int4) == pytest.approx(2, rel=0.25)


def test_a_small_step_takes_its_transfers_and_half_a_latency(emulate):
    with emulate("v5e"):
        step = smalti.predict(doubling(65536, 32), like((65536, 1024))).kernel_seconds / 2048
    assert step == pytest.approx(2 * 2**17 / (0.85 * V5E_BYTES) + 200e-9, rel=0.05)


def test_a_reshape_of_whole_tiles_is_free(emulate):
    def other_ops(shape):
        def function(x):
            specs = {"in_specs": [HBM], "out_specs": HBM}
            return pl.pallas_call(lambda *_: None, like(), **specs)(x.ravel())

        return {op.name for op in smalti.predict(function, like(shape, BF16)).other_ops}

    with emulate("v5e"):
        assert other_ops((512, 8, 128)) == {"launching kernels"}
        assert other_ops((512, 1024)) > {"launching kernels"}


def square():
    """Four chips in order round the edge."""
    corners = {tuple(device.coords[:2]): device for device in jax.devices()}
    return Mesh([corners[xy] for xy in ((0, 0), (1, 0), (1, 1), (0, 1))], ("x",))


@pytest.mark.parametrize(("peers", "turns"), [([1], 1), ([1, 3], 1), ([1, 3, 2], 2)])
def test_a_route_to_the_opposite_chip_shares_the_neighbours_links(peers, turns, emulate):
    def kernel(x_ref, o_ref, sent, came):
        copies = [
            pltpu.make_async_remote_copy(
                x_ref, o_ref.at[i], sent.at[i], came.at[i], ((lax.axis_index("x") + peer) % 4,)
            )
            for i, peer in enumerate(peers)
        ]
        for copy in copies:
            copy.start()
        for copy in copies:
            copy.wait()

    out, scratch = like((len(peers), 1024, 1024)), [DMA((len(peers),))] * 2
    call = pl.pallas_call(kernel, out, in_specs=[HBM], out_specs=HBM, scratch_shapes=scratch)
    with emulate("v5e"):
        function = jax.shard_map(
            call, mesh=square(), in_specs=P("x"), out_specs=P("x"), check_vma=False
        )
        seconds = smalti.predict(function, like((4096, 1024))).kernel_seconds
    assert seconds == pytest.approx(turns * 2**22 / V5E_LINK_BYTES, rel=0.05)


@pytest.mark.every_jax
def test_the_partitioners_collective_counts_as_the_authors_does(emulate):
    def product(x, w):
        return jnp.dot(x, w, preferred_element_type=F32)

    with emulate("v5e"):
        mesh, specs = square(), (P(None, "x"), P("x", None))
        args = [
            jax.ShapeDtypeStruct((4096, 4096), BF16, sharding=NamedSharding(mesh, s)) for s in specs
        ]
        by_hand = jax.shard_map(
            lambda *a: lax.psum(product(*a), "x"), mesh=mesh, in_specs=specs, out_specs=P()
        )
        times = [
            {op.name: op.seconds for op in smalti.predict(each, *args).other_ops}["all_reduce"]
            for each in (product, by_hand)
        ]
    # Three quarters of the sums go out and come back, over two links.
    assert times == pytest.approx([2 * 0.75 * 2**26 / (2 * V5E_LINK_BYTES)] * 2, rel=0.02)


def test_a_sort_grows_with_the_square_of_its_lengths_logarithm(emulate):
    with emulate("v6e"):
        short, long = (smalti.predict(jnp.sort, like((2**24 // n, n))) for n in (256, 65536))
    assert long.seconds / short.seconds == pytest.approx(16 * 17 / (8 * 9), rel=0.1)
    assert short.other_ops[0].name == "sort"
    assert not short.caveats


def test_a_prediction_says_what_it_has_not_been_tried_on(emulate):
    with emulate("v5p"):
        assert smalti.predict(jnp.sort, like((64, 4096))).caveats == (
            "the model of XLA's sorts has not been compared with any time on v5p",
        )
        (*_, caveat) = smalti.predict(jnp.fft.fft, np.ones(4096, np.complex64)).caveats
    assert "fft counts only as a pass over memory" in caveat
