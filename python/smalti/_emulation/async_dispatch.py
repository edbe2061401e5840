"""How errors reach the program from computations that run in the background.

A kernel on one device fails its computation, and JAX raises when a result is read. A computation
on several devices must not fail on one of them, since the others would hang in a collective. So its
error is deferred, and raised when the program reads any array that spans devices.
"""

import contextlib
import contextvars
import dataclasses
import functools
import re
import signal
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from smalti import _native
from smalti._jax_compat import backends, compilation, execution

# JAX runs computations of under 1,000 operations at once, rather than after those before them.
_MARKER_SIZE = 4096

# How our XLA handlers' errors start: with a finding, with an interrupt, or with our name.
_OUR_ERROR = re.compile(r"[A-Z_]+: (error\[[a-z-]+\]|interrupted in |.*\bSmalti\b)")

_has_kernels = False
_used_devices: set[tuple[int, ...]] = set()  # By XLA's ids.
# Whether an array is being read by Smalti rather than by the program.
_is_internal_read = contextvars.ContextVar("is_internal_read", default=False)
# No deferred error is raised in a host callback, where it would fail only one device.
_is_in_callback = contextvars.ContextVar("is_in_callback", default=False)


def install() -> None:
    compilation.edit_computations(_watch)
    execution.on_runtime_error(_mark_seen)
    execution.raise_runtime_errors_from_jit(_OUR_ERROR.match)


@contextlib.contextmanager
def internal_reads() -> Iterator[None]:
    """Within it, reading an array raises no deferred error, and no error counts as seen."""
    token = _is_internal_read.set(True)
    try:
        yield
    finally:
        _is_internal_read.reset(token)


def _mark_seen(text: str) -> None:
    """JAX makes an exception only when the program reads the result, so that counts as seen."""
    if not _is_internal_read.get():
        _native.mark_seen(text.encode(errors="replace").decode())


@dataclasses.dataclass(frozen=True)  # JAX's cache of executables compares callbacks.
class _HostCallback:
    """While it runs, the process is not idle, so a kernel that waits is not deadlocked."""

    function: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        token = _is_in_callback.set(True)
        _native.begin_host_work()
        try:
            return self.function(*args, **kwargs)
        finally:
            _native.end_host_work()
            _is_in_callback.reset(token)


def _watch(computation: compilation.Computation) -> compilation.Computation:
    note_devices(computation.devices)
    callbacks = [_HostCallback(each) if callable(each) else each for each in computation.callbacks]
    return computation._replace(callbacks=callbacks)


def note_devices(devices: Sequence[Any]) -> None:
    """A computation may run on these, so `settle` must wait for them."""
    _used_devices.add(tuple(backends.xla_id(d) for d in devices if isinstance(d, jax.Device)))


def expect_kernel(*, has_peers: bool) -> None:
    """Called for each kernel that is lowered or loaded."""
    global _has_kernels
    _has_kernels = True
    if has_peers:
        _raise_deferred_errors_on_read()
    # A program with its own SIGINT handler may want the kernel to finish.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        _native.chain_interrupt_handler()


def settle() -> None:
    """Waits for this thread's computations, even those whose results the program has dropped."""
    if not _has_kernels or not backends.backend_has_started():
        return
    # Each device runs its own computations in order, and so do all those that span devices.
    groups = {ids if len(ids) == 1 else () for ids in tuple(_used_devices)}
    with internal_reads(), execution.outside_any_trace(), jax.set_mesh(None):
        client = jax.devices("cpu")[0].client
        # Beside a real accelerator, some computations were not the CPU's.
        known = set(map(backends.xla_id, client.local_devices()))
        for ids in filter(known.issuperset, groups):
            with jax.transfer_guard("allow"):
                marker = _marker(client, ids)
                # A computation inherits the failure of the one that it was queued behind.
                with contextlib.suppress(jax.errors.JaxRuntimeError):
                    marker().block_until_ready()
    _native.wait_for_kernels()


@functools.cache
def _marker(client: Any, ids: tuple[int, ...]) -> Callable[[], Any]:
    """A small computation that ends after all those queued on these devices, or on all."""
    devices = [d for d in client.local_devices() if backends.xla_id(d) in ids or not ids]
    sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), ("all",)), jax.P())
    data = jax.device_put(np.zeros(_MARKER_SIZE, np.int32), sharding)
    with jax.disable_jit(False):
        compiled = jax.jit(lambda x: x + 1).lower(data).compile()
    # The program may delete every live array, so none is kept.
    return lambda: compiled(jax.device_put(np.zeros(_MARKER_SIZE, np.int32), sharding))


def _raise_deferred_errors() -> None:
    if text := _native.take_deferred():
        raise jax.errors.JaxRuntimeError(f"FAILED_PRECONDITION: {text}")


def _may_raise() -> bool:
    return not (_is_internal_read.get() or _is_in_callback.get())


def _check_array(array: Any) -> None:
    if len(array.sharding.device_set) > 1 and _may_raise():
        _raise_deferred_errors()


def _check_shards(shards: Sequence[Any]) -> None:
    if not _may_raise():
        return
    # Any of the devices may be the one that reports.
    for shard in shards:
        if not shard.is_deleted():
            shard.block_until_ready()
    _raise_deferred_errors()


@functools.cache
def _raise_deferred_errors_on_read() -> None:
    execution.after_reading(_check_array)
    execution.before_taking_shard(_check_shards)
