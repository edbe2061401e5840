import os
import random
from concurrent.futures import ThreadPoolExecutor

import distributed
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from timing_support import MATMUL_FILE, make_matmul, numpy_matmul, smalti_command

import smalti
from kernel_support import BF16, F32, like
from smalti._cli import functions, tune_command

MIB = 2**20
X = like((1024, 1024), BF16)


def problems(tuning):
    return {tuple(each.config.values()): each.problem for each in tuning.candidates if each.problem}


def test_local_processes_outlast_every_kind_of_failure():
    make = make_matmul

    def factory(block):
        if block == "dies":
            os._exit(1)
        return make(512, block, 512)

    # 384 leaves out the end of each sum, and so is the quickest. JAX refuses 100.
    space = {"block": ["dies", 128, 100, "raises", 384, 256]}
    tuning = smalti.tune(factory, space, X, X, reference=numpy_matmul, progress=False)
    assert tuning.best == {"block": 256}
    assert [each.config["block"] for each in tuning.candidates[:2]] == [256, 128]
    found = problems(tuning)
    assert found["dies",] == "its worker process died"
    assert found["raises",].startswith("TypeError")
    assert "divisible by 8 and 128" in found[100,]
    assert found[384,].startswith("its result is not the reference's")
    assert tuning.candidates[0].seconds == smalti.predict(make(512, 256, 512), X, X).seconds


def test_what_does_not_fit_is_dropped_and_the_slowest_stands_in_for_a_reference(emulate):
    x, y = like((4096, 384), BF16), like((384, 2048), BF16)
    space = [{"bm": m, "bk": k, "bn": 2048} for m, k in ((2048, 128), (256, 128), (512, 256))]
    with emulate("v5e"), ThreadPoolExecutor(1) as threads:
        tuning = smalti.tune(make_matmul, space, x, y, executor=threads, progress=False)
    assert tuning.best == space[1]
    assert problems(tuning)[2048, 128, 2048].startswith("error[memory-limit]")
    assert "the slowest candidate's" in problems(tuning)[512, 256, 2048]


def make_softmax(rows, dtype="float32"):
    def kernel(x_ref, o_ref):
        weights = jnp.exp(x_ref[...])
        weights /= weights.sum(1, keepdims=True)
        o_ref[...] = (weights + (x_ref[...].astype(dtype) + 1 > 1000)).astype(F32)

    block, params = (
        pl.BlockSpec((rows, 128), lambda i: (i, 0)),
        pltpu.CompilerParams(vmem_limit_bytes=2 * MIB),
    )
    return lambda x: pl.pallas_call(
        kernel, x, grid=(len(x) // rows,), in_specs=[block], out_specs=block, compiler_params=params
    )(x)


def test_what_may_not_fit_comes_after_what_does_and_what_is_refused_is_dropped():
    space = [{"rows": 2048}, {"rows": 1024}, {"rows": 512, "dtype": "int8"}, {"rows": 64}]
    with ThreadPoolExecutor(1) as threads:
        x = like((16384, 128))
        tuning = smalti.tune(make_softmax, space, x, executor=threads, progress=False)
    fits, doubtful, too_large, refused = tuning.candidates
    assert (tuning.best, fits.warning, fits.vmem_bytes) == ({"rows": 64}, None, MIB // 8)
    assert doubtful.seconds < fits.seconds
    # Four blocks of 0.5 MiB, and one more of weights, of which the registers hold half.
    assert (doubtful.vmem_bytes, doubtful.vmem_limit_bytes) == (2.25 * MIB, 2 * MIB)
    assert doubtful.warning.startswith("warning[memory-limit]")
    assert too_large.problem.startswith("error[memory-limit]")
    assert refused.problem.startswith("error[target-refusal]")
    assert "2.25 of 2 MiB" in str(tuning)
    assert str(tuning).endswith("the TPU compiler was not asked")
    assert smalti.predict(make_softmax(2048), x).seconds > 0


def test_a_dask_cluster(capsys):
    settings = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as client:
        space = {"bm": [128, 512], "bk": [100, 512], "bn": [512]}
        tuning = smalti.tune(
            make_matmul, space, X, X, executor=client.get_executor(), reference=numpy_matmul
        )
    assert tuning.best == {"bm": 512, "bk": 512, "bn": 512}
    assert set(problems(tuning)) == {(128, 100, 512), (512, 100, 512)}
    assert "4/4" in capsys.readouterr().err


def test_no_candidate_works():
    with (
        ThreadPoolExecutor(1) as threads,
        pytest.raises(RuntimeError, match=r"none of the 2.*\n.*bm=1 .*TypeError"),
    ):
        smalti.tune(make_matmul, {"bm": [1, 2]}, X, X, executor=threads, progress=False)


@pytest.mark.parametrize(
    ("space", "error"), [({"bm": 128}, TypeError), ([128], TypeError), ({"bm": []}, ValueError)]
)
def test_a_space_that_is_not_one(space, error):
    with pytest.raises(error, match="the space must"):
        smalti.tune(make_matmul, space, X, X)


def test_the_command(tmp_path):
    arrays = ["--arg", "bf16[512, 512]"] * 2
    done = smalti_command(
        "tune",
        f"{MATMUL_FILE}:make",
        "bm=128,512",
        "bk=256",
        "bn=256",
        *arrays,
        "--reference=reference",
        cwd=tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert "predicted on v6e" in done.stdout
    assert done.stdout.endswith("best: bm=512 bk=256 bn=256\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([MATMUL_FILE, "bm=8"], "does not name a file and its factory"),
        ([f"{MATMUL_FILE}:missing", "bm=8"], "no function called 'missing'"),
        ([f"{MATMUL_FILE}:make", "bm"], "is not a setting with its values"),
        ([f"{MATMUL_FILE}:make", "bm=8", "--arg", "real[8]"], "no element type called 'real'"),
    ],
)
def test_wrong_usage(words, cause, tmp_path):
    done = smalti_command("tune", *words, cwd=tmp_path)
    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("false,true", [False, True]),
        ("TRUE, False ,nOnE,", [True, False, None]),
        ("true", [True]),
        ("none,128,-1.5,auto,7x,if,a-b", [None, 128, -1.5, "auto", "7x", "if", "a-b"]),
        ("(8,128),(true,none),[a,1],7x", [(8, 128), (True, None), ["a", 1], "7x"]),
        ("'true',\"a,b\",truer,it's", ["true", "a,b", "truer", "it's"]),
        ("{'fuse': false},{[]: 1}", [{"fuse": False}, "{[]: 1}"]),
    ],
)
def test_a_settings_values(text, values):
    assert repr(tune_command._space([f"a={text}"])) == repr({"a": values})  # As 1 == True.


@pytest.mark.filterwarnings("ignore")  # NumPy's, and those of Python's parser.
def test_a_damaged_array_is_named(tmp_path):
    file = tmp_path / "x.npy"
    np.save(file, np.ones((2, 3), np.float32))
    whole, rng = file.read_bytes(), random.Random(0)
    assert functions.argument(str(file)).shape == (2, 3)
    refused = [whole[:size] for size in range(len(whole))]
    refused += [whole.replace(*pair) for pair in [(b"}", b"\x16"), (b"<f4", b"<U1")]]
    refused += [whole.replace(b"(2, 3), }" + b" " * 16, b"(2, 3" + b"0" * 16 + b"), }"), b"PK\3\4"]
    flipped = [whole[:at] + rng.randbytes(1) + whole[at + 1 :] for at in [*range(128)] * 4]
    for data in refused + flipped:
        file.write_bytes(data)
        try:
            functions.argument(str(file))
        except ValueError as error:
            assert str(error).startswith(f"cannot read {file}: ")
        else:
            assert data not in refused
