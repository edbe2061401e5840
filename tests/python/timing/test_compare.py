"""Both halves of `smalti compare`, with recordings of the emulator."""

import json
import random
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
from timing_support import smalti_command

from kernel_support import BF16, ramp
from smalti._base.hardware import Machine
from smalti._report.recording import Recording
from smalti._timing import comparison, recorder, replay

FROZEN = Path(__file__).parents[1] / "data" / "recording_v1.zip"
PROGRAM = """
import jax, numpy as np
from jax.experimental import pallas as pl
from kernel_support import BF16, DMA, HBM, like, ramp
from pod_support import beside, on_each, send, tiles

def halve(x_ref, o_ref, bits_ref):
    o_ref[...] = x_ref[...] / 2
    bits_ref[...] = x_ref[...].astype("uint32")

def shift(x_ref, o_ref, sent, came):
    copy = send(x_ref, o_ref, sent, came, beside(1))
    copy.start()
    copy.wait()

for scale in (1, 2):
    x = scale * ramp(8, 128, dtype=BF16)
    pl.pallas_call(halve, [like(dtype=BF16), like(dtype="uint32")])(x)
call = pl.pallas_call(shift, like(), in_specs=[HBM], out_specs=HBM, scratch_shapes=[DMA, DMA])
on_each(call)(tiles(2))
"""


def assert_holds_the_programs_calls(recording):
    assert (recording.tpu, recording.is_emulated) == ("v5e", True)
    halve, shift = recording.calls
    x = ramp(8, 128, dtype=BF16)
    assert (halve.kernel, halve.measured_seconds) == ("halve", [])
    for got, want in zip(
        [*halve.operands[0], *halve.results[0]], [x, x / 2, x.astype("uint32")], strict=True
    ):
        np.testing.assert_array_equal(got, want.astype(got.dtype))
    assert [array.dtype.name for array in halve.results[0]] == ["bfloat16", "uint32"]
    np.testing.assert_array_equal(shift.results[0][0], ramp(8, 128) + 1024)
    np.testing.assert_array_equal(shift.results[1][0], shift.operands[0][0])


def test_recording_the_emulator(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    done = smalti_command(
        "compare", "--record", "r.zip", "--emulate", "v5e-2", "program.py", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert_holds_the_programs_calls(Recording.read(tmp_path / "r.zip"))


def test_version_1_is_frozen_and_replays(tmp_path):
    assert_holds_the_programs_calls(Recording.read(FROZEN))
    done = smalti_command("compare", "--against", FROZEN, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "from Smalti's emulator, not from a TPU" in done.stdout
    assert (done.stdout.count("agrees"), done.stdout.count("not measured")) == (3, 2)


def test_a_difference_fails_and_times_are_set_side_by_side(tmp_path):
    recording = Recording.read(FROZEN)
    del recording.calls[1:]
    recording.calls[0].results[0][1][3, 5] += 7
    recording.calls[0].measured_seconds = [1e-3, 5e-3, 2e-3]
    recording.write(tmp_path / "r.zip")
    done = smalti_command("compare", "--against", "r.zip", cwd=tmp_path)
    assert done.returncode == 1
    assert "DIFFERS  1 of 1024 elements differ, by up to 7 " in done.stdout
    assert " 2 ms " in done.stdout


@pytest.mark.skipif(bool(Machine().chips()), reason="this machine has a TPU")
def test_without_a_tpu_nothing_runs_and_the_old_file_stays(tmp_path):
    (tmp_path / "program.py").write_text("print('ran')")
    (tmp_path / "r.zip").write_text("old")
    done = smalti_command("compare", "--record", "r.zip", "program.py", cwd=tmp_path)
    assert (done.returncode, done.stdout, (tmp_path / "r.zip").read_text()) == (2, "", "old")
    assert "this machine has no TPU" in done.stderr


def rewritten(path, change):
    with zipfile.ZipFile(FROZEN) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            if (data := change(name, old.read(name))) is not None:
                new.writestr(name, data)
    return path


def pickled(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]), allow_pickle=True)
    return (tmp_path / "objects.npy").read_bytes()


def test_files_that_are_not_whole_recordings(tmp_path):
    def later(name, data):
        return json.dumps(json.loads(data) | {"version": 2}) if name.endswith(".json") else data

    changes = {
        "version 2": later,
        "kernel.mlir": lambda name, data: None if name.endswith(".mlir") else data,
        "allow_pickle": lambda name, data: pickled(tmp_path) if name.endswith(".npy") else data,
    }
    for cause, change in changes.items():
        with pytest.raises(ValueError, match=f"cannot read .* as a recording: .*{cause}"):
            Recording.read(rewritten(tmp_path / "r.zip", change))
    (tmp_path / "r.zip").write_bytes(FROZEN.read_bytes()[:1000])
    with pytest.raises(ValueError, match="not a zip file"):
        Recording.read(tmp_path / "r.zip")


def damaged(data, rng):
    at = rng.randrange(len(data))
    if rng.random() < 0.2:
        return data[:at]
    return data[:at] + bytes([data[at] ^ rng.choice([1, 2, 4, 8, 32, 128, 255])]) + data[at + 1 :]


def test_a_damaged_zip_is_refused_or_gives_the_same_calls(tmp_path):
    whole, rng, path = FROZEN.read_bytes(), random.Random(0), tmp_path / "r.zip"
    for _ in range(500):
        path.write_bytes(damaged(whole, rng))
        try:
            recording = Recording.read(path)
        except ValueError as error:
            assert str(error).startswith(f"cannot read {path} as a recording: ")
        else:
            assert_holds_the_programs_calls(recording)


@pytest.mark.filterwarnings("ignore")  # NumPy's, and those of Python's parser.
@pytest.mark.parametrize("suffix", [".json", "0/kernel.mlir", "0/0/operand0.npy"])
def test_damage_that_has_a_right_checksum_gives_a_message(tmp_path, capsys, suffix):
    rng = random.Random(0)

    def change(name, data):
        head = 128 if suffix.endswith(".npy") else len(data)
        return damaged(data[:head], rng) + data[head:] if name.endswith(suffix) else data

    complaints = 0
    for _ in range(30):
        try:
            recording = Recording.read(rewritten(tmp_path / "r.zip", change))
            del recording.calls[1:]
            complaints += replay.run(recording, tolerance=0, compiler=False)
        except ValueError as error:
            assert re.match("cannot read|there is no TPU called", str(error))
            complaints += 1
    assert complaints > 15


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"bfloat16"', b'"float32"'),
        (b'"bfloat16"', b'"S2"'),
        (b'"bfloat16"', b"null"),
        (b'"measured_seconds": []', b'"measured_seconds": [NaN]'),
        (b'"calls": [', b'"calls": ' + b"[" * 100_000),
        (b"(8, 128)", b"(4, 128)"),
        (b"'<u2'", b"'>u2'"),
        (b"), }", b"), \x16"),
    ],
    ids=lambda text: text[:20].decode(),
)
def test_a_recording_that_contradicts_itself(tmp_path, old, new):
    path = rewritten(tmp_path / "r.zip", lambda _, data: data.replace(old, new))
    with pytest.raises(ValueError, match=r"cannot read .* as a recording: ."):
        Recording.read(path)


def test_only_a_tpus_own_clock_counts():
    def plane(name, line, *picoseconds):
        events = " ".join(f"events {{ duration_ps: {each} }}" for each in picoseconds)
        return f'planes {{ name: "{name}" lines {{ name: "{line}" {events} }} }}'

    planes = (
        plane("/host:CPU", "XLA Modules", 9 * 10**9),
        plane("/device:TPU:0", "XLA Ops", 9 * 10**9),
        plane("/device:TPU:0", "XLA Modules", 10**6, 3 * 10**6),
        plane("/device:TPU:1", "XLA Modules", 2 * 10**6, 2 * 10**6),
    )
    profile = jax.profiler.ProfileData.from_text_proto(" ".join(planes))
    assert recorder.device_seconds(profile) == pytest.approx([2e-6, 3e-6])
    assert recorder.measure(Recording.read(FROZEN).calls[0]) == []


def test_undefined_elements_are_left_out_and_nans_are_not():
    undefined = np.asarray(jax.jit(lambda: jax.lax.empty((), np.float32))())
    emulated, recorded = (
        np.array([3, undefined, np.nan, 1], np.float32),
        np.array([3, 8, np.nan, 4], np.float32),
    )
    assert comparison.between(emulated, recorded)[:5] == (4, 1, 1, 3, 3 / 5)
    assert not comparison.between(np.float32([np.nan]), np.float32([1])).is_within(1e9)


def test_imaginary_parts_are_compared():
    difference = comparison.between(np.complex64([3 + 5j]), np.complex64([3 + 4j]))
    assert difference.relative == 1 / 5
    assert [difference.is_within(tolerance) for tolerance in (0.1, 0.3)] == [False, True]


FOR_A_TPU = """
import jax
from jax.experimental import pallas as pl
from smalti._timing import recorder
from smalti._jax_compat import execution

def double(x_ref, o_ref):
    o_ref[...] = 2 * x_ref[...]

# JAX cannot lower a callback for a TPU that is not there.
execution.call_back = lambda ctx, keep, values: print(*(value.type for value in values))
recorder.start(on_hardware=True)
x = jax.ShapeDtypeStruct((8, 128), "float32")
traced = jax.jit(pl.pallas_call(double, x)).trace(x)
text = traced.lower(lowering_platforms=("tpu",)).as_text()
(source,) = recorder._seen
print("@tpu_custom_call(" in text, "smalti.kernel @double" in source)
"""


def test_a_call_for_a_real_tpu_is_kept_and_gains_a_callback():
    done = subprocess.run(
        [sys.executable, "-c", FOR_A_TPU], capture_output=True, text=True, check=False
    )
    assert done.stdout == "tensor<ui32> tensor<8x128xf32> tensor<8x128xf32>\nTrue True\n", (
        done.stderr
    )
