"""What a profile says of a kernel, and the files that `smalti profile` writes."""

import html.parser
import itertools
import json
import linecache
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from timing_support import MATMUL_FILE, doubling, make_matmul, profile_of, smalti_command

from kernel_support import BF16, DMA, F32, HBM, like
from pod_support import beside, on_each, send
from smalti._report.report import Report

MIB = 2**20


def test_a_matmul_fetches_its_operands_again():
    x = np.ones((1024, 1024), BF16)
    kernel = profile_of(make_matmul(256, 512, 512), x, x)
    # Each block of x comes once for each of 2 columns of blocks, and each of y for each of 4 rows.
    assert kernel.traffic() == {
        "x_ref": (4 * MIB, 2 * MIB, 0, 0),
        "y_ref": (8 * MIB, 6 * MIB, 0, 0),
        "o_ref": (0, 0, 0, 4 * MIB),
    }
    assert kernel.mean("flops") == 2 * 1024**3
    assert kernel.vmem_bytes == 2 * (256 * 512 * 2 + 512 * 512 * 2 + 256 * 512 * 4)
    busiest = max(kernel.costs(), key=lambda cost: cost.busy)
    assert "jnp.dot" in linecache.getline(*busiest.line)


def test_vmem_includes_the_live_values():
    def kernel(x_ref, o_ref):
        weights = jax.lax.exp(x_ref[...])
        o_ref[...] = weights / weights.sum(1, keepdims=True)

    x = np.ones((512, 512), np.float32)
    profile = profile_of(pl.pallas_call(kernel, like(x.shape)), x)
    said = "about 2.75 MiB a core: 2 MiB of buffers, and 768 KiB of live values"
    assert dict(profile.facts())["VMEM"] == said
    assert "lax.exp" in linecache.getline(*profile.live_lines[0])


def test_bytes_that_are_fetched_and_never_read():
    def kernel(x_ref, table, o_ref, stage, done):
        for _ in range(2):
            pltpu.async_copy(table, stage, done).wait()
        o_ref[...] = x_ref[:8] + stage[:8]

    x = np.ones((32, 128), np.float32)
    specs = {"in_specs": [pl.BlockSpec(x.shape, lambda i: (0, 0)), HBM], "grid": (1,)}
    call = pl.pallas_call(kernel, like(), scratch_shapes=[pltpu.VMEM(x.shape, F32), DMA], **specs)
    traffic = profile_of(call, x, x).traffic()
    assert traffic["x_ref"] == (x.nbytes, 0, x[8:].nbytes, 0)
    assert traffic["stage"] == (2 * x.nbytes, x.nbytes, x.nbytes + x[8:].nbytes, 0)


def far_copy(x):
    def kernel(x_ref, o_ref, sent, came):
        send(x_ref, o_ref, sent, came, beside(1)).start()
        send(x_ref, o_ref, sent, came, beside(1)).wait()

    return pl.pallas_call(kernel, x, in_specs=[HBM], out_specs=HBM, scratch_shapes=[DMA, DMA])(x)


def sines(x):
    def kernel(x_ref, o_ref):
        o_ref[...] = jnp.sin(jnp.sin(x_ref[...]))

    return pl.pallas_call(kernel, x)(x)


def roots(x):
    def kernel(x_ref, o_ref):
        value = x_ref[...]
        for _ in range(100):
            value = jnp.sqrt(value)
        o_ref[...] = value

    return pl.pallas_call(kernel, x)(x)


def idle(x):
    specs = {"in_specs": [HBM], "out_specs": HBM, "input_output_aliases": {0: 0}}
    return pl.pallas_call(lambda *_: None, x, **specs)(x)


@pytest.mark.parametrize(
    ("function", "shapes", "dtype", "bound"),
    [
        (doubling(8192), [(8192, 1024)], F32, "the bandwidth of HBM"),
        (doubling(512, block=8), [(512, 1024)], F32, "waits for DMAs"),
        (make_matmul(1024, 1024, 1024), [(2048, 2048)] * 2, BF16, "the matrix units"),
        (
            make_matmul(8, 1024, 1024),
            [(2048, 1024), (1024, 1024)],
            BF16,
            "small matmuls, which fill 25% of the matrix units' tiles",
        ),
        (roots, [(8, 128)], F32, "the latency of ops that wait for one another"),
        (sines, [(256, 1024)], F32, "vector arithmetic"),
        (on_each(far_copy), [(4096, 1024)], F32, "the bandwidth of links"),
        (idle, [(8, 128)], F32, "the overhead of the call"),
    ],
)
def test_what_bounds_a_kernel(function, shapes, dtype, bound):
    kernel = profile_of(function, *(np.ones(shape, dtype) for shape in shapes))
    assert kernel.bound() == bound
    # The lines account for all the time but the pipeline's own code.
    accounted = sum(cost.busy + cost.stalled for cost in kernel.costs()) + kernel.mean(
        "step_seconds"
    )
    assert accounted == pytest.approx(kernel.seconds)


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


HOSTILE = """
import jax, jax.numpy as jnp
from jax.experimental import pallas as pl
def kernel(x_ref, o_ref):
    o_ref[...] = x_ref[...] * 2  # </td><script>alert("&amp;")</script>
x, block = jnp.ones((64, 128)), pl.BlockSpec((8, 128), lambda i: (i, 0))
call = pl.pallas_call(kernel, x, grid=(8,), in_specs=[block], out_specs=block)
for _ in range(3):
    call(x).block_until_ready()
jax.lax.fori_loop(0, 5, lambda _, y: y @ y, jnp.ones((128, 128))).block_until_ready()
"""


def test_the_command_writes_a_report_a_trace_and_a_page(tmp_path):
    program = tmp_path / '<img src=x> "a".py'
    program.write_text(HOSTILE)
    outputs = ("--report", "r.json", "--trace", "out/t.json", "--html", "out/p.html")
    done = smalti_command("profile", "--tpu", "v5e", *outputs, program, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "3 calls on v5e, as predicted" in done.stderr
    assert re.search(r"^total: .* in kernels; expect .* to ", done.stderr, re.MULTILINE)
    assert re.search(r"launching kernels +3 +3 us", done.stderr)
    assert re.search(r"dot_general +5 ", done.stderr)
    assert "none was measured" in done.stderr

    (kernel,) = json.loads((tmp_path / "r.json").read_text())["kernels"]
    events = json.loads((tmp_path / "out/t.json").read_text())["traceEvents"]
    spans = sorted(
        (e["tid"], e["ts"], e["ts"] + e["dur"], e["cat"]) for e in events if e["ph"] == "X"
    )
    assert kernel["calls"] == 3
    assert max(end for _, _, end, _ in spans) == pytest.approx(
        1e6 * kernel["predicted_seconds"], abs=0.01
    )
    assert [kind for *_, kind in spans].count("fetch") == 8
    assert all(a[0] != b[0] or a[2] <= b[1] + 1e-9 for a, b in itertools.pairwise(spans))

    page = Page((tmp_path / "out/p.html").read_text())
    assert '# </td><script>alert("&amp;")</script>' in page.text
    assert program.name in page.text
    assert {"fetch x_ref", "write o_ref"} <= {track.get("args", {}).get("name") for track in events}
    assert "fetch x_ref" in page.text
    assert page.text.lower().count("predicted") == 1
    assert "input" in page.tags
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"src", "href"}


@pytest.mark.parametrize(
    ("flags", "cause"), [(["--tpu", "v2"], "no timing model"), (["--html", "."], "cannot write")]
)
def test_wrong_usage_is_refused_before_the_program_runs(flags, cause, tmp_path):
    done = smalti_command("profile", *flags, MATMUL_FILE, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


def test_the_command_profiles_a_function_from_its_shapes(tmp_path):
    (tmp_path / "model.py").write_text(
        f"import runpy\nlayer = runpy.run_path({MATMUL_FILE!r})['make'](256, 256, 256)\n"
    )
    shapes = ["--arg", "bf16[8192,8192]"] * 2
    done = smalti_command(
        "predict", "model.py:layer", *shapes, "--tpu=v5e", "--html=p.html", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert "in 32768 grid steps" in done.stdout
    assert re.search(r"x_ref +4 GiB", done.stdout)
    assert "help: make the blocks" in done.stdout
    assert "help: make the blocks" in Page((tmp_path / "p.html").read_text()).text
    done = smalti_command("predict", "model.py:other", *shapes, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "has no function called 'other'" in done.stderr


def test_a_report_with_predictions_is_frozen(tmp_path):
    sample = Path(__file__).parents[1] / "data" / "report_v1_predicted.json"
    Report.read(sample).write(tmp_path / "report.json")
    assert (tmp_path / "report.json").read_text() == sample.read_text()
