import jax
import jax.numpy as jnp
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.experimental import pallas as pl

import smalti
from smalti import _native
from smalti._base import chips
from smalti._base.options import Options, current_options, process_options


@pytest.mark.parametrize(
    ("spelling", "name", "devices"),
    [
        ("V6E", "v6e", None),
        ("TPU v5 lite", "v5e", None),
        ("TPU v5", "v5p", None),
        ("TPU7x", "7x", None),
        ("v7x", "7x", None),
        ("tpu-v4", "v4", None),
        ("tpu-7", "7", None),
        ("v5litepod-8", "v5e", 8),
        ("v6e-8", "v6e", 8),
        ("v4-8", "v4", 4),
        ("v5p-16", "v5p", 8),
        ("tpu7x-8", "7x", 8),
    ],
)
def test_chip_spellings(spelling, name, devices):
    options = Options().updated(tpu=spelling)
    assert (options.chip.name, options.devices) == (name, devices)


@given(st.sampled_from(_native.chips()), st.integers(1, 512))
def test_a_slices_name_reads_back(chip, devices):
    parsed, count = chips.parse(chips.accelerator_type(chip, devices))
    assert (parsed.name, count) == (chip.name, devices)


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"tpu": "v9"}, ValueError, "no TPU called 'v9'; choose from .*v6e"),
        ({"tpu": ""}, ValueError, "no TPU called"),
        ({"tpu": 6}, TypeError, "tpu must be a string"),
        ({"tpu": "v4-3"}, ValueError, "no whole devices"),
        ({"tpu": "v6e-0"}, ValueError, "no whole devices"),
        ({"tpu": "v6e-8", "devices": 2}, ValueError, "has 8 devices, not 2"),
        ({"devices": 0}, ValueError, "devices must be from 1"),
        ({"devices": "2"}, TypeError, "devices must be an integer"),
        ({"threads": True}, TypeError, "threads must be an integer"),
        ({"seed": -1}, ValueError, "seed must be from 0"),
        ({"checks": "race,rice"}, ValueError, "no check called 'rice'"),
        ({"checks": False}, TypeError, "checks must be a string"),
        ({"numerics": "fast"}, ValueError, "'tpu', 'rough' or 'exact'"),
        ({"strict": "no"}, TypeError, "strict must be True or False"),
        ({"report": 1}, TypeError, "report must be a path"),
    ],
)
def test_a_bad_value_is_named(given, error, message):
    before = process_options()
    with pytest.raises(error, match=message):
        smalti.enable(**given)
    assert process_options() == before


def test_nan_is_checked_only_on_request():
    nan = Options().updated(checks=["nan"]).checks
    assert nan != 0
    assert Options().checks & nan == 0
    assert Options().updated(checks="all, nan").checks == Options().checks | nan


@pytest.mark.parametrize(
    ("name", "spelling", "plain"),
    [
        ("numerics", "EXACT", "exact"),
        ("numerics", "Rough", "rough"),
        ("numerics", " Tpu\t", "tpu"),
        ("checks", " All , NaN ", "all,nan"),
        ("checks", "NONE", "none"),
        ("checks", "Out Of Bounds,RACE", "out-of-bounds,race"),
        ("checks", [" Race", "OUT_OF_BOUNDS"], "out-of-bounds,race"),
    ],
)
def test_letter_case_and_spacing_do_not_matter(name, spelling, plain):
    assert Options().updated(**{name: spelling}) == Options().updated(**{name: plain})


def test_options_nest_and_are_restored():
    before = current_options()
    with pytest.raises(KeyError), smalti.options(threads=3), smalti.options(numerics="exact"):
        assert (current_options().threads, current_options().numerics) == (3, "exact")
        raise KeyError
    assert current_options() == before


@pytest.mark.every_jax
@pytest.mark.parametrize("where", ["option", "variable", "nowhere"])
def test_a_program_may_raise_the_scoped_vmem_limit(where, monkeypatch):
    def kernel(o_ref):
        o_ref[...] = jnp.full(o_ref.shape, len(where), jnp.int8)

    flag = "xla_tpu_scoped_vmem_limit_kib"
    monkeypatch.setenv("LIBTPU_INIT_ARGS", f"--{flag}=65536" if where == "variable" else "")
    spec = pl.BlockSpec((17 * 1024, 1024), lambda i: (i, 0))
    out = jax.ShapeDtypeStruct((34 * 1024, 1024), jnp.int8)
    call = jax.jit(
        pl.pallas_call(kernel, out, grid=(2,), out_specs=spec),
        compiler_options={flag: 65536} if where == "option" else None,
    )
    if where == "nowhere":
        with pytest.raises(jax.errors.JaxRuntimeError, match="memory-limit"):
            call().block_until_ready()
    else:
        assert call()[-1, -1] == len(where)
