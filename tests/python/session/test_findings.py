"""How findings reach the program."""

import dataclasses
import os
import re
import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.errors import JaxRuntimeError
from jax.experimental import pallas as pl
from numpy.testing import assert_array_equal

import sample_kernels
import smalti
from pod_support import me, on_each, tiles
from sample_kernels import X, clear_row, double, half_written, like, line_here, line_of
from smalti import _native
from smalti._base.options import current_options, override_options
from smalti._session import session

pytestmark = pytest.mark.every_jax


def lines_in(finding, file=sample_kernels.__file__):
    return [place.line for place in finding.locations if place.file == file]


def unseen():
    smalti.findings()
    return [entry.finding.kind for entry in _native.entries() if entry.unseen]


@pytest.mark.parametrize("read", [jax.block_until_ready, np.asarray, lambda y: float(y.sum())])
def test_an_error_raises_with_its_text_and_is_not_printed(read, capfd):
    with pytest.raises(JaxRuntimeError) as raised:
        read(jax.jit(clear_row)(X, 8))
    (finding,) = smalti.findings()
    assert (finding.kind, finding.severity) == ("out-of-bounds", "error")
    assert (finding.kernel, finding.tpu, finding.device) == ("row_clearer", "v6e", 0)
    assert lines_in(finding)[0] == line_of("stray store")
    assert lines_in(finding)[-1] == line_of("call of row_clearer")
    assert str(finding) in str(raised.value)
    assert unseen() == []
    assert capfd.readouterr().err == ""


def test_an_eager_call_has_a_call_site_too():
    kernel = pl.pallas_call(lambda x_ref, o_ref: None, like(X))
    _, line = kernel(X), line_here()
    call_site = smalti.findings()[0].locations[-1]
    assert call_site == smalti.Location(__file__, line, len("    _, line = ") + 1)


def test_a_function_works_again_after_an_error():
    kernel = jax.jit(clear_row)
    with pytest.raises(JaxRuntimeError):
        kernel(X, 8).block_until_ready()
    assert_array_equal(kernel(X, 7), np.where(np.arange(8)[:, None] == 7, 0, X))


@pytest.mark.parametrize("device", [0, 3])
def test_findings_waits_for_a_dropped_result(device):
    sample_kernels.drop_an_error(jax.device_put(X, jax.devices()[device]))
    assert [(f.kind, f.device) for f in smalti.findings()] == [("out-of-bounds", device)]
    assert unseen() == ["out-of-bounds"]
    session.forget()


def test_repeats_are_merged_but_each_raises():
    for row in (8, 20, 100):
        with pytest.raises(JaxRuntimeError, match=str(row)):
            jax.jit(clear_row)(X, row).block_until_ready()
    assert len(smalti.findings()) == 1


def test_a_warning_prints_once_and_does_not_raise(capsys):
    for _ in range(3):
        assert_array_equal(half_written(X)[:4], X[:4])
    (finding,) = smalti.findings()
    assert (finding.kind, finding.severity) == ("uninitialized", "warning")
    assert capsys.readouterr().err == f"{finding}\n"


def test_checks_change_for_a_function_already_jitted():
    kernel = jax.jit(half_written)
    with smalti.options(checks="race,out-of-bounds"):
        kernel(X)
    assert smalti.findings() == []
    kernel(X)
    assert len(smalti.findings()) == 1
    session.forget()
    with smalti.options(checks="none"):
        kernel(X)
    assert smalti.findings() == []


@pytest.mark.parametrize("read", [np.asarray, lambda y: jax.block_until_ready([y, y + 1])])
def test_an_error_on_one_device_raises_after_the_collective(read):
    def body(x):
        return lax.psum(clear_row(x, jnp.where(lax.axis_index("i") == 2, 8, 0)), "i")

    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("i",))
    spec = jax.P("i")
    sharded = jax.shard_map(body, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    result = jax.jit(sharded)(np.tile(X, (4, 1)))
    assert unseen() == ["out-of-bounds"]
    with pytest.raises(JaxRuntimeError, match="out-of-bounds"):
        read(result)
    assert [finding.device for finding in smalti.findings()] == [2]
    assert unseen() == []


def test_unsupported_raises_while_lowering():
    with pytest.raises(JaxRuntimeError, match=r"(?s)unsupported.*strange"):
        jax.jit(sample_kernels.unsupported).lower(X)
    (finding,) = smalti.findings()
    assert finding.kind == "unsupported"
    assert lines_in(finding)[0] == line_of("unsupported op")


def test_a_refusal_keeps_its_type_and_cites_the_op():
    with pytest.raises(NotImplementedError, match="Pallas TPU lowering") as raised:
        sample_kernels.refused(X)
    (finding,) = smalti.findings()
    assert (finding.kind, finding.kernel) == ("target-refusal", "log_gamma")
    assert "Pallas TPU lowering" in finding.message
    assert lines_in(finding)[0] == line_of("refused op")
    assert "jax.lax.lgamma" in "".join(raised.value.__notes__)
    assert "--keep-interpret" not in str(finding)


def test_a_refused_interpret_call_says_how_to_keep_it():
    with pytest.raises(NotImplementedError):
        sample_kernels.refused(X, interpret=True)
    assert "--keep-interpret" in str(smalti.findings()[0])


def test_a_refused_block_cites_its_spec():
    block, line = pl.BlockSpec((8, 32), lambda i: (0, i)), line_here()
    with pytest.raises(ValueError, match="divisible"):
        double(X, grid=(4,), in_specs=[block], out_specs=block)
    assert lines_in(smalti.findings()[0], __file__) == [line]


def test_a_kernel_cannot_be_partitioned_automatically():
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("i",))
    x = jax.device_put(X, jax.NamedSharding(mesh, jax.P("i")))
    with pytest.raises(NotImplementedError, match="automatically partitioned"):
        jax.jit(double)(x)
    assert [finding.kind for finding in smalti.findings()] == ["target-refusal"]


def test_dump_writes_a_kernel_that_plans(tmp_path):
    with smalti.options(dump=tmp_path / "new"):
        double(X, name="a/../b")
    (file,) = (tmp_path / "new").iterdir()
    assert re.fullmatch(r"a_+b-[0-9a-f]{8}\.mlir", file.name)
    assert _native.plan(str(file), file.read_text(), file.name, _native.chips()[0]) is False


@pytest.fixture
def call_handler(tmp_path):
    """Calls the handler as an executable from JAX's cache would: nothing has planned the kernel."""
    with smalti.options(dump=tmp_path):
        jax.jit(double).lower(X)
    (file,) = tmp_path.iterdir()

    def call(*operands, result=X, **changes):
        attributes = {"kernel": file.read_text(), "digest": str(file), "name": "k", "tpu": "v6e"}
        attributes |= {"checks": 0, "exact": False, "threads": 1, "device_count": 1}
        attributes |= {"rough": False, "gathers_wrap": True}
        attributes |= {
            "seed": 0,
            "timeout_ms": 1000,
            "devices": np.zeros(0, int),
            "hosts": np.zeros(0, int),
            "torus": np.zeros(0, int),
        }
        attributes |= dict.fromkeys(["zeroed", "stray_reads", "padded_bounds", "races_warn"], False)
        attributes |= {"accepted": "", "breakpoints": "", "cores": 0, "follows_collective": False}
        attributes |= dict.fromkeys(["keep_going", "in_baseline", "counts_blocks"], False)
        attributes |= {
            "time_limit_ms": 0,
            "profiled": False,
            "schedule": np.zeros(0, int),
            "unfilled": np.zeros(0, int),
        } | changes
        target = jax.ffi.ffi_call("tpu_custom_call_emulated", like(result))
        return np.asarray(target(np.uint32(0), *operands, **attributes))

    return call


def test_a_call_needs_nothing_but_its_attributes(call_handler):
    assert_array_equal(call_handler(X), X * 2)


@pytest.mark.parametrize(
    ("operands", "changes", "message"),
    [
        ([X[:4]], {}, r"must be f32\[8, 128\], but is f32\[4, 128\]"),
        ([X.T], {}, r"but is f32\[128, 8\]"),
        ([X.astype(np.int8)], {}, r"but is i8\[8, 128\]"),
        ([X], {"result": X[:1]}, r"but is f32\[1, 128\]"),
        ([X, X], {}, "takes 1 operands"),
        ([X], {"tpu": "v99"}, "known `tpu`"),
        ([X], {"kernel": "not MLIR"}, "unsupported"),
    ],
)
def test_the_handler_refuses_a_wrong_call(call_handler, operands, changes, message):
    with pytest.raises(JaxRuntimeError, match=message):
        call_handler(*operands, **changes)


def test_a_program_outlives_its_place_in_the_cache(tmp_path):
    with smalti.options(dump=tmp_path):
        compiled = jax.jit(double).lower(X).compile()
    source = next(tmp_path.iterdir()).read_text()
    assert _native.plan("first", source, "k", _native.chips()[0]) is False
    assert _native.plan("first", "not read on a hit", "k", _native.chips()[0]) is False
    for digest in range(256):
        _native.plan(str(digest), source, "k", _native.chips()[0])
    assert _native.plan("first", "read on a miss", "k", _native.chips()[0]) is not None
    assert_array_equal(compiled(X), X * 2)


def call_of(kind, function, *arguments):
    if kind == "compiled":
        return jax.jit(function).lower(*arguments).compile()
    return jax.jit(function) if kind == "jit" else function


@pytest.mark.parametrize("kind", ["jit", "compiled", "eager"])
def test_an_error_on_a_later_call_is_the_same_error(kind):
    def store_at(at_ref, o_ref):
        o_ref[...] = jnp.zeros_like(o_ref)
        o_ref[pl.ds(at_ref[0], 1)] = jnp.ones((1, 128))

    kernel = pl.pallas_call(store_at, like(X), in_specs=[sample_kernels.IN_SMEM])
    call = call_of(kind, kernel, np.zeros(1, np.int32))
    for row in (1, 8, 2, 3, 9):
        at = jax.block_until_ready(jnp.array([row]))
        if row < 8:
            assert np.asarray(call(at))[:, 0].nonzero()[0] == [row]
            continue
        with pytest.raises(JaxRuntimeError, match="out-of-bounds") as raised:
            jnp.negative(call(at)).block_until_ready()
        assert raised.value.__context__ is None
        assert unseen() == []


INTERRUPTED_LATER = """
import signal, jax, smalti
from sample_kernels import X, double, endless
smalti.enable()
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job lacks it.
jax.config.update("jax_cpu_enable_async_dispatch", False)
call = jax.jit(lambda spins, x: jax.lax.cond(spins, endless, double, x))
call(False, X)
call(True, X)
"""


def test_ctrl_c_on_a_later_call_is_only_a_keyboard_interrupt():
    command = [sys.executable, "-c", INTERRUPTED_LATER]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    path = os.pathsep.join([os.path.dirname(sample_kernels.__file__), *sys.path])
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, **pipes) as process:
        try:
            assert process.stdout.readline() == "spinning\n"
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert "\nKeyboardInterrupt\n" in errors
    assert "ValueError:" not in errors


def test_other_errors_pass_through_jit_unchanged():
    @jax.jit
    def refuse(self):
        raise ValueError("INVALID_ARGUMENT: the program's own")

    with pytest.raises(ValueError, match="the program's own") as raised:
        refuse(self=1)
    assert not any("_jax_compat" in str(entry.path) for entry in raised.traceback)


def fail_on_device(device):
    return on_each(lambda x: clear_row(x, jnp.where(me() == device, 8, 0)))


SHARD_READS = {
    "addressable_shards": lambda y: y.addressable_shards[0].data,
    "global_shards": lambda y: y.global_shards[1].data,
    "addressable_data": lambda y: y.addressable_data(0),
}


@pytest.mark.parametrize("read", SHARD_READS.values(), ids=SHARD_READS)
def test_any_shard_of_a_failed_computation_raises(read):
    assert_array_equal(read(fail_on_device(4)(np.tile(X, (4, 1))))[1:], X[1:])
    result = fail_on_device(3)(tiles())
    assert [shard.device for shard in result.addressable_shards] == jax.devices()
    assert unseen() == ["out-of-bounds"]
    assert jax.devices()[0].memory_stats()["bytes_in_use"] > 0
    with pytest.raises(JaxRuntimeError, match="out-of-bounds"):
        np.asarray(read(result))
    with pytest.raises(JaxRuntimeError, match="out-of-bounds"):
        np.asarray(read(fail_on_device(3)(tiles())))
    assert unseen() == []


def test_a_host_callback_leaves_a_deferred_error_to_the_program():
    sound = jax.block_until_ready(on_each(jnp.negative)(tiles()))
    result = fail_on_device(1)(tiles())
    assert unseen() == ["out-of-bounds"]

    def read():
        return np.asarray(sound.addressable_data(0)) + np.asarray(sound)[:8]

    assert_array_equal(jax.jit(lambda: jax.pure_callback(read, like(X)))(), -2 * X)
    with pytest.raises(JaxRuntimeError, match="out-of-bounds"):
        result.block_until_ready()


def test_an_error_that_a_host_callback_catches_is_seen():
    def attempt():
        with pytest.raises(JaxRuntimeError, match="out-of-bounds"):
            clear_row(jax.device_put(X, jax.devices()[1]), 8).block_until_ready()
        return X

    assert_array_equal(jax.pure_callback(attempt, like(X)), X)
    assert unseen() == []


def test_a_dump_folder_that_has_gone_bad_is_named(tmp_path):
    (tmp_path / "file").touch()
    options = dataclasses.replace(current_options(), dump=tmp_path / "file" / "kernels")
    message = re.escape(f"dump folder {options.dump}: Not a directory")
    with override_options(options), pytest.raises(OSError, match=message):
        double(X)
