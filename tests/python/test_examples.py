"""The Python examples. test_docs.py runs those that the manual shows."""

import subprocess
import sys
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from smalti._libtpu import tpu_compiler
from test_docs import without_network

ROOT = Path(__file__).parents[2]
# 262 tokens: two whole blocks, and one that overhangs.
LONG_PROMPT = " ".join((ROOT / "LICENSE").read_text().split()[:190])


def smalti(*words):
    offline = without_network() if words[0] == "compile" else []
    command = [*offline, sys.executable, "-m", "smalti", *words]
    return subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, timeout=120, check=False
    )


def test_the_demo_passes():
    done = smalti("run", "examples/flash_attention.py")
    assert done.returncode == 0, done.stderr
    assert "0 errors, 0 warnings" in done.stderr


@pytest.mark.parametrize(
    ("example", "flags"),
    [
        ("ring_all_reduce.py", ["--devices=8", "--schedules=2"]),
        ("ring_all_reduce.py", ["--devices=8", "--hosts=2"]),
        ("collective_matmul.py", ["--devices=4", "--schedules=2"]),
    ],
)
def test_an_example_on_several_devices(example, flags):
    done = smalti("run", "--strict", *flags, f"examples/{example}")
    assert done.returncode == 0, done.stderr
    assert "matches NumPy's" in done.stdout


@pytest.fixture(scope="module")
def gpt2_folder():
    try:
        for name in ("config.json", "model.safetensors", "tokenizer.json"):
            path = hf_hub_download("distilbert/distilgpt2", name)
    except LocalEntryNotFoundError as error:
        pytest.skip(f"huggingface.co cannot be reached, and the model is not cached: {error}")
    return Path(path).parent


# The texts in these tests are what transformers 5.27.1 generates greedily, on PyTorch.
def test_gpt2_by_name(gpt2_folder):
    done = smalti("run", "--strict", "examples/gpt2.py", "The capital of France is")
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines()[0] == (
        "The capital of France is the capital of the French Republic. "
        "The capital of France is the capital of the"
    )
    # For each of 16 tokens: four matmuls and attention in each of six layers, and the head.
    assert f"2 kernels, {16 * (6 * 5 + 1)} calls" in done.stderr


def test_gpt2_from_a_folder_with_a_prompt_of_several_blocks(gpt2_folder):
    done = smalti(
        "run", "--strict", "examples/gpt2.py", f"--model={gpt2_folder}", "--tokens=5", LONG_PROMPT
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.splitlines()[0] == f"{LONG_PROMPT} limited to software source code"


@pytest.mark.skipif(not tpu_compiler.libtpu_version(), reason="libtpu is not installed")
def test_the_tpu_compiler_accepts_gpt2s_kernels(gpt2_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "1")
    program = ["examples/gpt2.py", f"--model={gpt2_folder}", "--tokens=2", LONG_PROMPT]
    done = smalti("compile", "--strict", "--tpu=v5e", *program)
    assert done.returncode == 0, done.stderr
    assert done.stderr.endswith("TPU compiler: 11 accepted\n")


def test_gpt2_fails_if_a_kernel_is_slightly_wrong(gpt2_folder, tmp_path):
    source = (ROOT / "examples/gpt2.py").read_text()
    mutant = tmp_path / "gpt2.py"
    mutant.write_text(source.replace("* width**-0.5", "* width**-0.5 * 1.001"))
    done = smalti("run", str(mutant), f"--model={gpt2_folder}", "--tokens=1")
    assert done.returncode == 1
    assert "MISMATCH" in done.stdout
