"""What a program sees when it asks about its devices."""

import os
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from jax.experimental import mesh_utils, topologies
from jax.experimental.pallas import tpu as pltpu

import smalti
from smalti import _native
from smalti._base import chips

pytestmark = pytest.mark.every_jax


def test_devices_are_tpus():
    assert jax.default_backend() == "tpu"
    assert jax.devices("tpu") == jax.local_devices(backend="tpu") == jax.devices()
    assert {(d.platform, d.device_kind) for d in jax.devices()} == {("tpu", "TPU v6 lite")}
    assert [d.coords for d in jax.devices()] == [[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]]
    assert os.environ["TPU_ACCELERATOR_TYPE"] == "v6e-4"
    assert os.environ["TPU_SKIP_MDS_QUERY"] == "1"


@pytest.mark.parametrize(
    ("tpu", "generation", "cores"),
    [("v4", 4, 2), ("v5e", 5, 1), ("v5p", 5, 2), ("v6e", 6, 1), ("7x", 7, 1)],
)
def test_jax_describes_the_chip(emulate, tpu, generation, cores):
    with emulate(tpu):
        info = pltpu.get_tpu_info()
    assert (info.generation, info.num_cores) == (generation, cores)


def test_memory_stats_count_live_arrays():
    device = jax.devices()[3]
    before = device.memory_stats()
    array = jax.device_put(np.ones(1 << 20, np.int8), device)
    array.addressable_shards  # noqa: B018 - makes a second array on the same memory
    assert device.memory_stats()["bytes_in_use"] - before["bytes_in_use"] == array.nbytes
    assert before["bytes_limit"] == pltpu.get_tpu_info().hbm_capacity_bytes


def test_only_the_tpus_compiler_options_are_dropped():
    assert jax.jit(jnp.negative, compiler_options={"xla_tpu_scoped_vmem_limit_kib": 9})(1) == -1
    with pytest.raises(jax.errors.JaxRuntimeError, match="xla_no_such_option"):
        jax.jit(jnp.negative, compiler_options={"xla_no_such_option": 9})(1)


@pytest.mark.parametrize("transform", [jax.jit, lambda f: f], ids=["jit", "eager"])
@pytest.mark.parametrize(
    ("platforms", "chosen"),
    [(["cpu", "tpu", "default"], 1), (["cpu", "default"], 1), (["cuda", "cpu"], 1), (["tpu"], 0)],
)
def test_platform_dependent_takes_the_tpus_branch(transform, platforms, chosen):
    branches = {name: lambda x, i=i: x + i for i, name in enumerate(platforms)}
    assert transform(lambda x: lax.platform_dependent(x, **branches))(0) == chosen


def test_jax_may_not_load_libtpu(monkeypatch):
    # Should the guard fail, JAX finds this in place of a libtpu.
    monkeypatch.setenv("TPU_LIBRARY_PATH", os.devnull)
    monkeypatch.setattr("jax._src.cloud_tpu_init.maybe_import_libtpu", lambda: None)
    with pytest.raises(RuntimeError, match="does not let JAX load libtpu"):
        topologies.get_topology_desc("v6e:2x2", "tpu")


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"devices": 2}, "started with 4, not 2, devices"), ({"tpu": "v4"}, "already v6e, not v4")],
)
def test_enable_cannot_change_devices_that_exist(changes, message):
    jax.devices()
    with pytest.raises(RuntimeError, match=message):
        smalti.enable(**changes)
    smalti.enable(tpu="v6e-4")


@given(st.sampled_from(["v4", "v5e", "v5p", "v6e", "7x"]), st.integers(0, 8))
def test_jax_can_lay_a_ring_on_any_slice(tpu, log_count):
    chip, count = chips.parse(tpu)[0], 2**log_count
    devices = []
    for index in range(count):
        coords, core = chips.position(chip, count, index)
        identity = {"platform": "tpu", "device_kind": chip.device_kind, "process_index": 0}
        devices.append(
            types.SimpleNamespace(id=index, coords=coords, core_on_chip=core, **identity)
        )
    ring = mesh_utils.create_device_mesh((count,), devices)
    assert sorted(device.id for device in ring) == list(range(count))


@given(st.sampled_from(_native.chips()), st.integers(1, 300))
def test_no_two_devices_share_a_position(chip, count):
    assert len({str(chips.position(chip, count, index)) for index in range(count)}) == count


def test_a_device_prints_as_a_tpu():
    expected = "TpuDevice(id=2, process_index=0, coords=(0,1,0), core_on_chip=0)"
    assert repr(jax.devices()[2]) == expected


@pytest.mark.parametrize(
    ("tpu", "hosts", "first_hosts"),
    [
        ("v5e-16", 4, [[0, 1, 4, 5], [2, 3, 6, 7], [8, 9, 12, 13], [10, 11, 14, 15]]),
        ("v6e-8", 2, [[0, 1, 2, 3], [4, 5, 6, 7]]),
        ("v6e-4", 2, [[0, 1], [2, 3]]),
        ("v4-128", 16, [[0, 1, 4, 5], [2, 3, 6, 7]]),
        ("7x-128", 16, [[0, 1, 2, 3, 8, 9, 10, 11]]),
        ("7x-4", 4, [[0], [1], [2], [3]]),
    ],
)
def test_a_host_holds_a_block_of_chips(tpu, hosts, first_hosts):
    ids = np.reshape(chips.ids_by_host(*chips.parse(tpu), hosts), (hosts, -1))
    assert ids[: len(first_hosts)].tolist() == first_hosts


@given(st.sampled_from(_native.chips()), st.integers(1, 40), st.integers(1, 12))
def test_each_id_is_on_one_host(chip, hosts, each):
    assert sorted(chips.ids_by_host(chip, hosts * each, hosts)) == list(range(hosts * each))
