"""A whole program against a device's HBM. A v6e has 31.25 GiB for it. No array is allocated."""

import itertools
import json
import math
import subprocess
import sys

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from check_support import build
from hypothesis import strategies as st
from jax import lax
from jax.experimental.layout import Format, Layout

import smalti
from kernel_support import BF16, F32, HBM
from smalti._emulation import program_hbm
from smalti._emulation.padding import padded_bytes

pytestmark = pytest.mark.every_jax


def gib(count, dtype=F32, sharding=None):
    """An array of that size, which needs no padding."""
    rows = int(count * 2**23) // jax.dtypes.itemsize_bits(dtype)
    return jax.ShapeDtypeStruct((rows, 1024), dtype, sharding=sharding)


def over(*spec, devices=4, **rest):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:devices]), ("x",))
    return jax.NamedSharding(mesh, jax.P(*spec), **rest)


def compile_(function, *args, **settings):
    return jax.jit(function, **settings).lower(*args).compile()


def fits(function, *args, **settings):
    before = smalti.findings()
    compile_(function, *args, **settings)
    assert smalti.findings() == before


def refused(used, function, *args, **settings):
    """The finding's text, without the lines that it quotes."""
    with pytest.raises(jax.errors.JaxRuntimeError, match=f"Used {used:.2f}G of ") as caught:
        compile_(function, *args, **settings)
    return "\n".join(line for line in str(caught.value).splitlines() if " | " not in line)


def double(x):
    return x + x


def corner(x):
    return x[(0,) * x.ndim]


def test_a_program_exceeds_hbm(faulty, expect):
    def step(params, batch):  # fault
        return jax.tree.map(lambda w: w - batch[0, 0], params)

    def run():
        jitted = jax.jit(step, donate_argnums=() if faulty else 0)
        jitted.lower({"w": gib(12), "v": gib(4)}, gib(2)).compile()  # fault
        return np.zeros(())

    expect("memory-limit", run, np.zeros(()), report=True)


def test_the_error_has_xlas_words():
    assert refused(32, double, gib(16)).startswith(
        "RESOURCE_EXHAUSTED: XLA:TPU compile permanent error. Ran out of memory in memory space "
        "hbm. Used 32.00G of 31.25G hbm. Exceeded hbm capacity by 768.00M.\n"
    )


@pytest.mark.parametrize(("chip", "usable"), [("v5e", 15.75), ("v6e", 31.25)])
def test_the_limit_is_the_chips(chip, usable, emulate):
    with emulate(chip):
        fits(double, gib(usable / 2))
        refused(usable + 2**-14, double, gib(usable / 2 + 2**-15))


def test_the_chip_is_the_one_that_it_was_lowered_for(emulate):
    with emulate("v5p"):
        lowered = jax.jit(double).lower(gib(20))
    lowered.compile()


def test_it_comes_again_and_is_one_finding():
    lowered = jax.jit(double).lower(gib(16))
    for _ in range(2):
        with pytest.raises(jax.errors.JaxRuntimeError, match="memory-limit"):
            lowered.compile()
    assert [(f.kind, f.severity) for f in smalti.findings()] == [("memory-limit", "error")]


def test_a_program_that_fits_is_measured_once(monkeypatch):
    lowered = jax.jit(double).lower(gib(1))
    lowered.compile()
    monkeypatch.delattr(program_hbm, "_footprint")
    lowered.compile()


def test_a_call_is_refused_before_its_result_is_allocated():
    for _ in range(2):
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"Used 4\.00T of"):
            jnp.zeros((2**20, 2**20))


def test_it_can_be_turned_off_or_accepted():
    def known(x):  # smalti: accept memory-limit: it is for a larger chip
        return x + x

    fits(known, gib(16))
    with smalti.options(checks="race"):
        fits(double, gib(16))
    with smalti.options(accept="memory-limit in double: it is for a larger chip"):
        fits(double, gib(16))
    refused(32, double, gib(16))


def test_a_donated_argument_needs_a_result_of_its_size():
    fits(double, gib(20), donate_argnums=0)
    fits(lambda x: x.reshape(-1, 512) + 1, gib(20), donate_argnums=0)
    assert "donate" not in refused(36, lambda x: x.astype(BF16), gib(24))
    with pytest.warns(UserWarning, match="donated"):
        refused(36, lambda x: jnp.tile(x, (2, 1)), gib(12), donate_argnums=0)
    refused(40, lambda x: (x + 1, x + 2), gib(20), donate_argnums=0)


def test_a_donation_is_found_behind_a_token():
    def noisy(small, x):
        jax.debug.print("{}", small[0, 0], ordered=True)
        return x + 1

    fits(noisy, gib(2**-10), gib(20), donate_argnums=1)


def test_a_captured_ref_displaces_no_name_or_donation():
    captured = jax.new_ref(jnp.zeros(()))

    def update(x):
        captured[...] += x[0, 0]
        return x + 1

    fits(update, gib(20), donate_argnums=0)
    assert "`x` takes 20 GiB" in refused(40, update, gib(20))


def test_an_unused_argument_is_dropped():
    def second(unused, x):
        return x + 1

    fits(second, gib(30), gib(1))
    refused(32, second, gib(30), gib(1), keep_unused=True)
    assert "`x` takes 16 GiB" in refused(32, second, gib(30), gib(16))


def test_each_device_holds_its_shard():
    fits(double, gib(60, sharding=over("x")))  # XLA chooses the result's sharding.
    text = refused(32, double, gib(64, sharding=over("x")))
    assert "on each of 4 devices" in text
    assert "shard the arrays over more devices" in text
    text = refused(35, double, gib(28, sharding=over("x")), out_shardings=over())
    assert "shard `result`, of which each device holds a whole copy" in text


def test_under_shard_map():
    def gather(x):
        return lax.all_gather(x, "x", tiled=True)

    specs = {"mesh": over().mesh, "in_specs": jax.P("x"), "check_vma": False}
    fits(jax.shard_map(double, out_specs=jax.P("x"), **specs), gib(28, sharding=over("x")))
    refused(35, jax.shard_map(gather, out_specs=jax.P(), **specs), gib(28, sharding=over("x")))


def test_under_grad_and_scan():
    gradient = jax.grad(lambda w: (w * w).sum())
    fits(gradient, gib(15))
    refused(32, gradient, gib(16))

    def stacked(steps):
        return lambda x: lax.scan(lambda c, _: (c + 1, x * c), 0.0, length=steps)[1]

    fits(stacked(30), gib(1))
    refused(32, stacked(31), gib(1))


def test_arrays_on_the_host_do_not_count():
    host = over(devices=1, memory_kind="pinned_host")
    fits(lambda x: x, gib(40, sharding=host))
    fits(lambda x: x, gib(20, sharding=over(devices=1)), out_shardings=host)


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.int8, jnp.bool_, BF16, jnp.complex64])
def test_each_type_has_its_width(dtype):
    fits(corner, gib(31, dtype))
    refused(32, corner, gib(32, dtype))


def test_a_key_is_two_words():
    def keys(rows):
        return jax.ShapeDtypeStruct((rows, 2**17), jax.random.key(0).dtype, sharding=over("x"))

    fits(jax.random.key_data, keys(4 * 15 * 1024))
    refused(32, jax.random.key_data, keys(4 * 16 * 1024))


def test_xla_orders_the_axes_to_pad_less():
    for shape in ((2**30, 1), (2**30, 3), (2**24, 8, 32)):
        fits(corner, jax.ShapeDtypeStruct(shape, F32))
    # 5 * 2**28 rows of 5 are 25 GiB, and of 8 are 40.
    text = refused(40, corner, jax.ShapeDtypeStruct((5 * 2**28, 5), F32))
    assert "`x` takes 40 GiB as float32[1342177280,5], padded from 25 GiB" in text
    assert "which would save 15 GiB of padding" in text


def test_a_fixed_layout_is_padded_as_it_is():
    x, row_major = jax.ShapeDtypeStruct((2**26, 4), F32), Format(Layout((0, 1)), over(devices=1))
    text = refused(32, corner, x, in_shardings=row_major)
    assert "leave the layout of `x` to XLA, which could save 31 GiB" in text
    refused(33, double, x, out_shardings=row_major)
    fits(corner, x, in_shardings=Format(Layout((1, 0)), over(devices=1)))
    fits(corner, x, in_shardings=Format(Layout.AUTO, over(devices=1)))
    # What a compiled function reports is the CPU's choice, and not the user's.
    fits(corner, x, in_shardings=compile_(corner, x).input_formats[0][0])


def test_a_fixed_layout_still_runs():
    row_major = Format(Layout((0, 1)), over(devices=1))
    step = jax.jit(double, in_shardings=row_major, out_shardings=row_major, donate_argnums=0)
    x = np.arange(768, dtype=np.float32).reshape(256, 3)
    np.testing.assert_array_equal(step(step(jax.device_put(x, row_major))), 4 * x)


def through_a_kernel(x):
    return build(lambda x_ref, o_ref: None, jax.typeof(x), ins=[HBM], outs=HBM)(x)


def test_kernels_that_fit_one_by_one():
    refused(40, lambda a, b: (through_a_kernel(a), through_a_kernel(b)), gib(10), gib(10))


def test_a_kernel_that_does_not_fit_is_reported_once():
    with pytest.raises(jax.errors.JaxRuntimeError, match="the call's arrays"):
        compile_(through_a_kernel, gib(20))
    assert len(smalti.findings()) == 1


def test_temporaries_only_warn():
    def attend(q):
        return jax.nn.softmax(q @ q.T) @ q

    fits(attend, gib(1 / 8))  # Its scores take 4 GiB.
    compile_(attend, gib(1))  # And here 256.
    (finding,) = smalti.findings()
    assert (finding.kind, finding.severity) == ("memory-limit", "warning")
    assert "XLA plans for a CPU" in finding.message


@pytest.mark.parametrize("dtype", [BF16, jnp.int8])
def test_what_only_the_cpu_widens_is_no_temporary(dtype):
    def layers(weights, x):
        stack = weights.reshape(-1, 1024, 1024)
        return lax.scan(lambda x, w: (x @ w.astype(BF16), None), x, stack)[0]

    def insert(cache, rows, at):
        return cache.at[at].set(rows)

    fits(layers, gib(28, dtype), gib(2**-10, BF16))
    at = jax.ShapeDtypeStruct(gib(2**-10, dtype).shape[:1], jnp.int32)
    fits(insert, gib(28, dtype), gib(2**-10, dtype), at, donate_argnums=0)


def test_it_reaches_the_report(tmp_path):
    program, report = tmp_path / "program.py", tmp_path / "report.json"
    program.write_text("import jax\njax.numpy.zeros((2**20, 2**20))\n")
    command = [sys.executable, "-m", "smalti", "run", "--report", report, program]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert done.stderr.count("error[memory-limit]") == 1
    (finding,) = json.loads(report.read_text())["findings"]
    assert [place["line"] for place in finding["locations"]] == [2]


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "size"),
    [
        ((), F32, None, 512),
        ((0, 7), F32, None, 0),
        ((129,), F32, None, 1024),
        ((1024, 1), F32, None, 4096),
        ((1024, 1), BF16, None, 4096),
        ((1024, 3), F32, None, 4 * 4096),
        ((1024, 129), F32, None, 136 * 4096),
        ((1024, 1), jnp.int4, None, 4096),
        ((1024, 3), F32, Layout((0, 1)), 1024 * 512),
        ((9, 256), F32, Layout((0, 1), ((2, 128),)), 10 * 1024),
    ],
)
def test_padding_by_hand(shape, dtype, layout, size):
    assert padded_bytes(shape, dtype, layout) == size


def tiles_touched(shape, bits):
    """The bytes of the tiles that hold an element of a row-major array."""
    *outer, rows, columns = shape
    heights = {32: (1, 2, 4, 8), 16: (2, 4), 8: (4, 8), 4: (8,)}[bits]
    height = next((h for h in heights if h >= rows), heights[-1])
    if bits == 32 and columns <= 128:
        height = 1
    down, across = {r // height for r in range(rows)}, {c // 128 for c in range(columns)}
    return math.prod(outer) * len(down) * len(across) * height * 128 * bits // 8


@hypothesis.settings(max_examples=200)
@hypothesis.given(
    st.lists(st.integers(1, 10) | st.integers(120, 400), min_size=2, max_size=4),
    st.sampled_from([(F32, 32), (BF16, 16), (jnp.int8, 8), (jnp.int4, 4)]),
)
def test_padding_is_the_least_of_any_order(shape, element):
    dtype, bits = element
    sizes = []
    for order in itertools.permutations(range(len(shape))):
        sizes.append(tiles_touched([shape[axis] for axis in order], bits))
        assert padded_bytes(shape, dtype, Layout(order)) == sizes[-1]
    assert padded_bytes(shape, dtype) == min(sizes) >= math.prod(shape) * bits / 8
