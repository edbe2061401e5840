"""smalti-interp, on files that NumPy writes and reads."""

import io
import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

TOOL = Path(
    os.environ.get("SMALTI_BUILD", Path(__file__).parents[2] / "build/dev"), "bin/smalti-interp"
)
DOUBLE = """\
smalti.kernel @double() {
  %c0 = arith.constant 0 : i32
  %x = smalti.input : tensor<3x5xTYPE> -> !smalti.ref<3x5xTYPE, vmem>
  %y = smalti.output : tensor<3x5xTYPE> -> !smalti.ref<3x5xTYPE, vmem>
  %v = smalti.load %x[%c0, %c0] : !smalti.ref<3x5xTYPE, vmem> -> vector<3x5xTYPE>
  %w = arith.addKIND %v, %v : vector<3x5xTYPE>
  smalti.store %w, %y[%c0, %c0] : vector<3x5xTYPE> -> !smalti.ref<3x5xTYPE, vmem>
}
"""
X = (np.arange(15).reshape(3, 5) % 4).astype(np.float32)


def source(element="f32"):
    return DOUBLE.replace("TYPE", element).replace("KIND", "i" if element[0] == "i" else "f")


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.fixture
def run(tmp_path):
    def run(kernel, operand, *flags):
        (tmp_path / "k.mlir").write_bytes(kernel.encode())
        (tmp_path / "x.npy").write_bytes(operand)
        command = [TOOL, "k.mlir", "x.npy", "-o", "y.npy", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("element", "operand", "version"),
    [
        ("f32", X, None),
        ("f32", np.asfortranarray(X), (2, 0)),
        ("f32", np.asfortranarray(X).astype(">f4"), (3, 0)),
        ("i16", X.astype(">u2"), None),
        ("bf16", X.astype(ml_dtypes.bfloat16), None),
        ("f8E5M2", X.astype(ml_dtypes.float8_e5m2), None),
        ("i4", np.asfortranarray(X).astype(ml_dtypes.int4), None),
    ],
)
def test_every_layout_loads(run, tmp_path, element, operand, version):
    done = run(source(element), npy(operand, version))
    assert (done.returncode, done.stderr) == (0, "")
    dtype = operand.dtype.newbyteorder("<") if operand.dtype.byteorder == ">" else operand.dtype
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy").view(dtype).astype(np.float32), 2 * X)


@pytest.mark.parametrize(
    ("operand", "reason"),
    [
        (b"", "it is not a .npy file"),
        (npy(X)[:40], "it ends inside its header"),
        (npy(X)[:-1], "it has 59 bytes of data, but its shape needs 60"),
        (npy(X).replace(b"(3, 5)", b"(3, x)"), "its header's shape is not a tuple of integers"),
        (npy(X).replace(b"\x01", b"\x09", 1), "its format version is 9"),
        (npy(X.T), "its shape is [5, 3], but `x` has [3, 5]"),
        (npy(X.astype(np.float64)), "it holds '<f8', but `x` is f32"),
        (npy(X.astype(np.int32)), "it holds '<i4', but `x` is f32"),
        (npy(np.zeros((3, 5), "f4,i4")), "its header gives no plain element type"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(run, tmp_path, operand, reason):
    done = run(source(), operand)
    assert done.returncode == 2
    assert f"cannot use x.npy: {reason}" in done.stderr
    assert not (tmp_path / "y.npy").exists()


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--tpu=v9"], "no chip named 'v9'"),
        (["--checks=races"], "no check called 'races'"),
        (["--numerics=fast"], "no numerics named 'fast'"),
        (["--threads=0"], "--threads must be from 1"),
        (["x.npy"], "the kernel has 1 operands (x), but 2 files"),
    ],
)
def test_wrong_usage(run, flags, reason):
    done = run(source(), npy(X), *flags)
    assert done.returncode == 2
    assert reason in done.stderr


@pytest.mark.parametrize("start", ["", "\ufeff"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_typing_mistake_has_its_line_and_column(run, start, end):
    done = run(start + source().replace("%v, %v", "%v, %u").replace("\n", end), npy(X))
    assert done.returncode == 2
    assert done.stderr.startswith("k.mlir:6:23: error: ")
    assert "   6 |   %w = arith.addf %v, %u : vector<3x5xf32>\n" in done.stderr


@pytest.mark.parametrize(
    "kernel", ["", "smalti.kernel @k() { oops }", source().replace("[%c0, %c0]", "[%c0]")]
)
def test_a_kernel_that_does_not_parse_or_verify_is_the_users_mistake(run, kernel):
    done = run(kernel, npy(X))
    assert done.returncode == 2
    assert done.stderr.startswith("k.mlir:")
    assert "unsupported" not in done.stderr


def test_a_kernel_that_smalti_cannot_run_is_not(run):
    axes = ", ".join(f"%i{axis}: arbitrary 1" for axis in range(13))
    done = run(source().replace("@double()", f"@double({axes})"), npy(X))
    assert done.returncode == 3
    assert "error[unsupported]" in done.stderr


def test_names_may_have_any_letter_case(run, tmp_path):
    tiny = np.full_like(X, 1e-40)
    assert run(source(), npy(tiny), "--numerics=Exact", "--checks=NONE").returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), 2 * tiny)
    done = run(source(), npy(np.full_like(X, 3e38)), "--numerics=TPU", "--checks=All,NaN")
    assert "[nan]" in done.stderr


def test_a_result_goes_through_a_link(run, tmp_path):
    (tmp_path / "y.npy").symlink_to("elsewhere.npy")
    assert run(source(), npy(X)).returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "elsewhere.npy"), 2 * X)


def test_an_error_leaves_the_old_result_and_a_warning_fails_only_when_strict(run, tmp_path):
    (tmp_path / "y.npy").write_text("earlier")
    past_the_end = (
        source()
        .replace("%y[%c0,", "%y[%c1,")
        .replace("  %x =", "  %c1 = arith.constant 1 : i32\n  %x =")
    )
    done = run(past_the_end, npy(X))
    assert (done.returncode, (tmp_path / "y.npy").read_text()) == (1, "earlier")
    assert done.stderr.startswith("error[out-of-bounds]: a store writes outside `y`")

    unwritten = source().replace("  smalti.store", "  // smalti.store")
    assert [run(unwritten, npy(X), *flags).returncode for flags in ([], ["--strict"])] == [0, 1]
