"""Joins the other hosts of a `jax.distributed` job, and learns how their programs end."""

import ipaddress
import json
import math
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from smalti import _native
from smalti._base import launch
from smalti._base.options import process_options
from smalti._jax_compat import backends

_LOOPBACK = "127.0.0.1"
_SECONDS_BEFORE_NOTICE = 10
# Hosts that fail within this time of each other are taken to have one cause.
_SECONDS_TO_PROPAGATE = 1


class _Exit(NamedTuple):
    how: str  # Empty if it ended well.
    received_at: float


_host, _hosts = 0, 1
_is_connected = False
_has_failed = False
_exits: dict[int, _Exit] = {}
_exits_changed = threading.Condition()
_leaving = threading.Lock()


def install() -> None:
    backends.wrap_job_start(_initialize)


def join() -> int:
    """Call it just before JAX makes its devices. Returns the number of hosts."""
    if launch.host_config() and not backends.job():
        backends.initialize_job()
    _connect()
    return _hosts


def _timeout() -> float:
    return process_options().timeout or launch.DEFAULT_TIMEOUT


def _initialize(initialize: Callable[..., None], **given: Any) -> None:
    if config := launch.host_config():
        if backends.job():
            return
        config.mark_joining()
        given = {
            "coordinator_address": config.coordinator,
            "coordinator_bind_address": config.coordinator,
            "num_processes": config.hosts,
            "process_id": config.host,
            "cluster_detection_method": "deactivate",
            "initialization_timeout": int(_timeout()) + 60,  # The launcher gives up sooner.
        }
    try:
        initialize(**given)
    except ValueError as error:
        # On a TPU of one host, the call needs no arguments.
        if given.get("num_processes") or "coordinator_address should be defined" not in str(error):
            raise
    _connect()


def _connect() -> None:
    global _host, _hosts, _is_connected
    job = backends.job()
    if job is None or job.hosts == 1 or _hosts > 1:
        return
    if len(set(_exchange(job, "machine", _machine()))) == 1:
        backends.keep_collectives_on_loopback()
        own = _native.listen(_LOOPBACK)
    else:
        own = _native.listen(_address_towards(job.coordinator))
    contacts = map(json.loads, _exchange(job, "contact", json.dumps([own.endpoint, own.key])))
    _native.connect(job.host, [_native.Contact(*contact) for contact in contacts])
    _host, _hosts, _is_connected = job.host, job.hosts, True
    os.environ["TPU_WORKER_ID"] = str(job.host)


def _exchange(job: backends.Job, topic: str, own: str) -> list[str]:
    """An all-gather of strings, through the coordination service."""
    job.client.key_value_set(f"smalti/{topic}/{job.host}", own)
    deadline = time.monotonic() + _timeout()

    def get(host: int) -> str:
        milliseconds = max(1, int(1000 * (deadline - time.monotonic())))
        try:
            return str(job.client.blocking_key_value_get(f"smalti/{topic}/{host}", milliseconds))
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise
        finding = launch.timeout_finding([host], _timeout(), "start Smalti")
        _native.record(finding, process_options().chip.name)
        raise jax.errors.JaxRuntimeError(f"DEADLINE_EXCEEDED: {finding.render(False).rstrip()}")

    return [get(host) for host in range(job.hosts)]


def _machine() -> str:
    """An identifier that is equal for processes that share a loopback interface."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return boot + os.readlink("/proc/self/ns/net")
    except OSError:
        return socket.gethostname()


def _address_towards(coordinator: str) -> str:
    """The local address that routes to the coordinator. Nothing is sent."""
    name, _, port = coordinator.rpartition(":")
    family, *_, address = socket.getaddrinfo(name.strip("[]"), port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(address)
        own = str(probe.getsockname()[0])
    if ipaddress.ip_address(own).is_loopback:
        raise RuntimeError(
            f"the job spans machines, but here the coordinator {coordinator} is a loopback "
            "address; give jax.distributed.initialize the address by which the others reach it"
        )
    return own


def record_exit(host: int, how: str) -> None:
    with _exits_changed:
        _exits[host] = _Exit(how, time.monotonic())
        _exits_changed.notify_all()


def has_peers() -> bool:
    return _hosts > 1


def is_any_lost() -> bool:
    return any(each.how for each in dict(_exits).values())


def leave(*, failed: bool) -> bool:
    """Announces this host's exit, and waits for the others'. Returns whether none has failed."""
    global _is_connected, _has_failed
    with _leaving:
        if _is_connected:
            _is_connected, began = False, time.monotonic()
            _native.leave(failed or is_any_lost())
            all_ended = _wait_for_exits(_SECONDS_TO_PROPAGATE) if failed else _wait_for_the_rest()
            _has_failed = failed or is_any_lost() or not all_ended
            _native.disconnect()
            _record_losses(failed_at=began if failed else math.inf)
    return not _has_failed


def _wait_for_exits(seconds: float) -> bool:
    with _exits_changed:
        return _exits_changed.wait_for(lambda: len(_exits) == _hosts - 1 or is_any_lost(), seconds)


def _wait_for_the_rest() -> bool:
    first = min(_SECONDS_BEFORE_NOTICE, _timeout())
    if _wait_for_exits(first):
        return True
    late = [host for host in range(_hosts) if host != _host and host not in _exits]
    print(
        f"smalti: host {_host} has finished, and waits for {launch.name_hosts(late)}",
        file=sys.stderr,
    )
    if _wait_for_exits(_timeout() - first):
        return True
    _record_unseen(launch.timeout_finding(late, _timeout(), "finish"))
    return False


def _record_unseen(finding: _native.Finding) -> None:
    _native.record_unseen(finding, process_options().chip.name)


def _record_losses(failed_at: float) -> None:
    """Records a finding for each lost host, unless a kernel has already reported one."""
    errors = [entry.finding for entry in _native.entries() if entry.finding.is_error]
    if any(error.kind == "host-lost" for error in errors):
        return
    for host, (how, received_at) in dict(_exits).items():
        # Hosts that run one program often fail for the same reason.
        failed_alike = errors or received_at > failed_at - _SECONDS_TO_PROPAGATE / 2
        if how and not ("error" in how and failed_alike):
            _record_unseen(_native.host_lost(host, how))
