"""The cache of verdicts, and the process that holds libtpu."""

import concurrent.futures
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import jax
import pytest
from compiler_support import with_stand_in

import smalti
from kernel_support import ints, ramp
from sample_kernels import X, double
from smalti._libtpu import tpu_compiler, verdict_cache
from smalti._libtpu.tpu_compiler import Answer
from smalti._report.report import Report
from smalti._session import session

SAMPLE = Path(__file__).parents[1] / "data" / "verdict_v1.json"

COLUMNS = """\
smalti.kernel @columns() {
  %start = smalti.prefetch : !smalti.ref<1xi32, smem>
  %x = smalti.input : tensor<8x512xf32> -> !smalti.ref<8x512xf32, vmem>
  %out = smalti.output : tensor<8x128xf32> -> !smalti.ref<8x128xf32, vmem>
  %c0 = arith.constant 0 : i32
  %at = smalti.load %start[%c0] : !smalti.ref<1xi32, smem> -> i32
  %part = smalti.load %x[%c0, %at] : !smalti.ref<8x512xf32, vmem> -> vector<8x128xf32>
  smalti.store %part, %out[%c0, %c0] : vector<8x128xf32> -> !smalti.ref<8x128xf32, vmem>
}
"""
ALIGNED = COLUMNS.replace("%x[%c0, %at]", "%x[%c0, %c0]")


@pytest.fixture
def questions(monkeypatch):
    """Those that have reached the compiler."""
    asked, ask = [], tpu_compiler.ask
    monkeypatch.setattr(tpu_compiler, "ask", lambda *args: [asked.append(args), ask(*args)][1])
    return asked


def run(text):
    return smalti.load(text)(ints(0), ramp(8, 512))


def entries():
    return list(Path(os.environ["XDG_CACHE_HOME"]).rglob("*.json"))


def test_an_acceptance_is_kept_for_that_kernel_chip_and_libtpu(compiling, questions, monkeypatch):
    with compiling():
        run(ALIGNED)
        run("\n\n" + ALIGNED)
        assert len(questions) == 1
        run(
            ALIGNED.replace("constant 0", "constant 0 : i32\n%c128 = arith.constant 128").replace(
                "%x[%c0, %c0]", "%x[%c0, %c128]"
            )
        )
        assert len(questions) == 2
        monkeypatch.setattr(tpu_compiler, "libtpu_version", lambda: "99")
        run(ALIGNED)
        assert len(questions) == 3
    with compiling("v5e"):
        run(ALIGNED)
    assert len(questions) == 4


def test_a_refusal_is_kept_and_its_lines_are_never_stale(compiling, questions):
    for blank_lines, asked in [(0, 1), (0, 1), (5, 2)]:
        with compiling(), pytest.raises(jax.errors.JaxRuntimeError, match="multiple of 128"):
            run("\n" * blank_lines + COLUMNS)
        at = smalti.findings()[0].locations[0]
        assert (at.line, at.column, len(questions)) == (7 + blank_lines, 11, asked)
        session.forget()


def test_a_damaged_or_unwritable_cache_is_only_slow(compiling, questions, monkeypatch):
    with compiling():
        run(ALIGNED)
        (entry,) = entries()
        good = entry.read_text()
        damaged = [good[:40], "[]", "\0", good.replace('"version": 1', '"version": 2')]
        damaged.append(good.replace('"accepted"', '"refused"'))
        for text in damaged:
            entry.write_text(text)
            run(ALIGNED)
            assert entry.read_text() == good
        monkeypatch.setenv("XDG_CACHE_HOME", str(entry))
        run(ALIGNED)
    assert len(questions) == 2 + len(damaged)


def test_version_1_is_frozen():
    answer = Answer("accepted", "", 8192, None)
    verdict_cache.write("sample", answer)
    (entry,) = entries()
    assert entry.read_text() == SAMPLE.read_text()
    assert verdict_cache.read("sample") == answer


def test_a_schedule_is_cached_too():
    answer = Answer("accepted", schedule=(5, 0, 310))
    verdict_cache.write("key", answer)
    assert verdict_cache.read("key") == answer


def test_a_reader_sees_one_whole_entry_while_others_write():
    answers = [Answer("refused", letter * 200_000) for letter in "abcd"]

    def write_and_read(answer):
        verdict_cache.write("key", answer)
        return verdict_cache.read("key")

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, answers * 25)) <= set(answers)
    assert len(list(entries()[0].parent.iterdir())) == 1


def test_libtpu_is_in_one_confined_child(compiler, compiling):
    with compiling():
        double(X)
        child = Path("/proc", str(tpu_compiler._child.process.pid))
        run(ALIGNED)
    assert child.name == str(tpu_compiler._child.process.pid)
    assert ("libtpu.so" in (child / "maps").read_text()) == (compiler == "libtpu")
    assert "libtpu.so" not in Path("/proc/self/maps").read_text()
    assert "TPU_SKIP_MDS_QUERY=1" in (child / "environ").read_text().split("\0")
    if shutil.which("unshare") and subprocess.run(["unshare", "-rn", "true"]).returncode == 0:
        assert (child / "ns/net").readlink() != Path("/proc/self/ns/net").readlink()


def test_a_hang_or_a_crash_ends_only_the_child_and_is_not_kept(compiling):
    def stall_the_child(rows):
        with compiling():
            double(ramp(rows, 128))
        tpu_compiler._child.process.send_signal(signal.SIGSTOP)
        return tpu_compiler._child.process

    hung = stall_the_child(16)
    with (
        compiling(compile_timeout=1),
        pytest.raises(jax.errors.JaxRuntimeError, match="within 1 s"),
    ):
        run(ALIGNED)
    assert hung.returncode == -signal.SIGKILL

    doomed = stall_the_child(24)
    send = tpu_compiler._child._pipe.send

    def send_and_crash(question):
        send(question)
        doomed.send_signal(signal.SIGSEGV)
        doomed.send_signal(signal.SIGCONT)

    tpu_compiler._child._pipe.send = send_and_crash
    with compiling(), pytest.raises(jax.errors.JaxRuntimeError, match=r"crashed.*Segmentation"):
        run(ALIGNED)
    # The next child outlasts the thread that asked for it.
    thread = threading.Thread(target=compiling()(run), args=[ALIGNED])
    thread.start()
    thread.join()
    assert tpu_compiler._child.process.poll() is None
    outcomes = [v.verdict for v in Report.so_far().verdicts if v.kernel == "columns"]
    assert outcomes == ["timed-out", "crashed", "accepted"]


@with_stand_in
@pytest.mark.parametrize(
    ("name", "verdict", "kind", "message"),
    [
        ("aborts", "crashed", "target-refusal", ": Check failed: a == b (Aborted)"),
        ("exits", "crashed", "target-refusal", ": the last words (exit status 1)"),
        ("fills_the_disk", "refused", "target-refusal", ": No space left on device"),
        ("is_reworded", "refused", "target-refusal", ": the compiler's words"),
        ("breaks_jax", "not-asked", "unsupported", ": KeyError: 'not from the compiler'"),
    ],
)
def test_a_mishap_is_told_and_not_kept(compiling, name, verdict, kind, message):
    with compiling(), pytest.raises(jax.errors.JaxRuntimeError, match=kind):
        double(X, name=name)
    (finding,) = smalti.findings()
    assert finding.message.endswith(message)
    assert ([each.verdict for each in Report.so_far().verdicts], entries()) == ([verdict], [])


@with_stand_in
@pytest.mark.parametrize(
    ("lacks", "message"),
    [("v", "libtpu did not start: .*no topology v4"), ("tpu7x", "cannot compile for TPU tpu7x:")],
)
def test_a_libtpu_that_cannot_serve_gives_no_verdict(compiling, monkeypatch, lacks, message):
    tpu_compiler.stop()
    monkeypatch.setenv("FAKE_LIBTPU_LACKS", lacks)
    with compiling("7x"), pytest.raises(jax.errors.JaxRuntimeError, match=message):
        run(ALIGNED)
    assert [each.verdict for each in Report.so_far().verdicts] == ["not-asked"]
    assert (tpu_compiler._child, entries()) == (None, [])


def test_nor_does_a_child_that_cannot_be_started(compiling, monkeypatch):
    tpu_compiler.stop()
    monkeypatch.setattr("sys.executable", "/no/such/python")
    with compiling(), pytest.raises(jax.errors.JaxRuntimeError, match="process did not start"):
        run(ALIGNED)
    assert [finding.kind for finding in smalti.findings()] == ["unsupported"]
