"""Programs for test_hosts.py. The first argument names one; more make it start its own job."""

import os
import signal
import sys
import time

import jax
import numpy as np
import pytest
from jax import lax
from jax.experimental import mesh_utils, multihost_utils
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import random_traffic as traffic
import smalti
from kernel_support import DMA, TILE, like
from pod_support import barrier_id, beside, meet, on_each, ring, send, tiles
from smalti._session import session


def say(*words):
    if jax.process_index() == 0:
        # In one piece, and marked: Gloo writes to standard output too.
        os.write(1, f"<<{' '.join(map(str, words))}\n>>".encode())


def spread(x):
    return jax.make_array_from_callback(
        x.shape, jax.NamedSharding(ring(), jax.P("ring")), x.__getitem__
    )


def first_part(array):
    return np.asarray(array.block_until_ready().addressable_data(0))


def shift(fault=None):
    def kernel(x_ref, o_ref, inbox, sent, came):
        copy = send(x_ref, inbox, sent, came, beside(1))
        meet(beside(-1))
        if fault == "race":
            inbox[...] = x_ref[...]
        if fault == "deadlock":
            copy.wait_recv()
        copy.start()
        copy.wait()
        o_ref[...] = inbox[...]

    scratch = [pltpu.VMEM(TILE, np.float32), DMA, DMA]
    call = pl.pallas_call(kernel, like(), scratch_shapes=scratch, **barrier_id())
    shifted = on_each(lambda x: lax.all_gather(call(call(x))[0, 0], "ring"))
    say(first_part(shifted(spread(tiles(jax.device_count())))))


def random_programs():
    run = traffic.runner()
    for number in range(12):
        try:
            say(number, first_part(run(spread(traffic.table(traffic.generate(number))))).tolist())
        except jax.errors.JaxRuntimeError:
            say(
                number,
                sorted(str(found) for found in smalti.findings() if found.severity == "error"),
            )
        session.forget()
    shift()


def second_host(action, then, host=1):
    shift()
    if jax.process_index() == host:
        action()
    then()


def killed():
    os.kill(os.getpid(), signal.SIGKILL)


def where_it_listens():
    """The local addresses of this process's listening sockets, as Linux prints them."""
    shift()
    links = {
        os.path.realpath(f"/proc/self/fd/{fd}").rpartition("[")[2][:-1]
        for fd in os.listdir("/proc/self/fd")
    }
    for table in ("tcp", "tcp6"):
        with open(f"/proc/net/{table}") as lines:
            for _, address, _, state, *_, inode in (line.split()[:10] for line in lines):
                if state == "0A" and inode in links:
                    say(address.partition(":")[0])


def layout():
    say([(device.id, device.process_index) for device in jax.devices()])
    say(repr(jax.devices()[2]), jax.local_devices()[3])
    count = jax.device_count()
    rows = np.arange(count * 8.0).reshape(count, 8)
    for mesh in (
        jax.make_mesh((4, count // 4), ("a", "b")),
        jax.sharding.Mesh(mesh_utils.create_device_mesh((count, 1)), ("a", "b")),
    ):
        x = jax.device_put(rows, jax.NamedSharding(mesh, jax.P(("a", "b"))))
        np.testing.assert_array_equal(multihost_utils.process_allgather(x + 1, True), rows + 1)
    last = jax.local_devices()[-1]
    assert (jax.device_put(rows, last) + 1).devices() == {last}
    shift()


def read_a_failed_shard():
    def kernel(x_ref, o_ref, sent, came):
        send(x_ref, o_ref, sent, came, beside(1)).wait_recv()

    result = on_each(pl.pallas_call(kernel, like(), scratch_shapes=[DMA, DMA]))(spread(tiles()))
    with pytest.raises(jax.errors.JaxRuntimeError, match="deadlock"):
        np.asarray(result.addressable_shards[0].data)


PROGRAMS = {
    "layout": layout,
    "failed_shard": read_a_failed_shard,
    "ring": shift,
    "race": lambda: shift("race"),
    "deadlock": lambda: shift("deadlock"),
    "random": random_programs,
    "listens": where_it_listens,
    "killed_before_a_kernel": lambda: second_host(killed, shift),
    "killed_during_a_sleep": lambda: second_host(killed, lambda: time.sleep(1000)),
    "coordinator_killed": lambda: second_host(killed, lambda: time.sleep(1000), host=0),
    "raises": lambda: second_host(lambda: 1 / 0, shift),
    "returns": lambda: second_host(sys.exit, shift),
    "sleeps": lambda: second_host(lambda: time.sleep(1000), shift),
}

if __name__ == "__main__":
    if len(sys.argv) > 2:
        jax.distributed.initialize(
            sys.argv[2], 2, int(sys.argv[3]), coordinator_bind_address=sys.argv[2]
        )
    else:
        jax.distributed.initialize()
    PROGRAMS[sys.argv[1]]()
