"""How errors reach the program from computations that run in the background.

A kernel on one device fails its computation, and JAX raises when a result is read. A kernel with
peers cannot fail, so reading any array that spans devices raises its error instead.
"""

import contextlib
import contextvars
import functools
import signal
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from smalti import _native
from smalti._jax_compat import backends, compilation, execution

# JAX runs computations of under 1,000 operations at once, rather than after those before them.
_MARKER_SIZE = 4096

_has_kernels = False
_used_devices: set[tuple[int, ...]] = set()
# Whether an array is being read by Smalti rather than by the program.
_is_settling = contextvars.ContextVar("is_settling", default=False)


def install() -> None:
    compilation.on_compile(_note_devices)
    error_type: Any = jax.errors.JaxRuntimeError
    initialize = error_type.__init__

    # Whichever way a result is read, JAX makes one of these when the program sees the error.
    def note_error(self: BaseException, *args: Any) -> None:
        initialize(self, *args)
        if not _is_settling.get():
            _native.mark_seen(str(self).encode(errors="replace").decode())

    error_type.__init__ = note_error


def expect_kernel(*, has_peers: bool) -> None:
    """Called for each kernel that is lowered."""
    global _has_kernels
    _has_kernels = True
    if has_peers:
        _raise_deferred_errors_on_read()
    # A program with a handler of its own may want the kernel to finish.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        _native.chain_interrupt_handler()


def settle() -> None:
    """Waits for this thread's computations, even those whose results the program has dropped."""
    if not _has_kernels or not backends.backend_has_started():
        return
    # Each device runs its own computations in order, and so do all those that span devices.
    groups = {ids if len(ids) == 1 else () for ids in tuple(_used_devices)}
    token = _is_settling.set(True)
    try:
        with execution.outside_any_trace(), jax.set_mesh(None), jax.transfer_guard("allow"):
            client = jax.devices("cpu")[0].client
            # Beside a real accelerator, some computations were not the CPU's.
            known = {device.id for device in client.local_devices()}
            for ids in filter(known.issuperset, groups):
                marker = _marker(client, ids)
                # A computation inherits the failure of the one that it was queued behind.
                with contextlib.suppress(jax.errors.JaxRuntimeError):
                    marker().block_until_ready()
    finally:
        _is_settling.reset(token)
    _native.wait_for_kernels()


def _note_devices(options: dict[str, Any], devices: Any) -> dict[str, Any]:
    if devices is not None:
        _used_devices.add(tuple(int(getattr(d, "id", d)) for d in np.ravel(devices)))
    return options


@functools.cache
def _marker(client: Any, ids: tuple[int, ...]) -> Callable[[], Any]:
    """A small computation on those devices; on all of them if there is none."""
    devices = [device for device in client.local_devices() if device.id in ids or not ids]
    sharding = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), ("all",)), jax.P())
    data = jax.device_put(np.zeros(_MARKER_SIZE, np.int32), sharding)
    with jax.disable_jit(False):
        compiled = jax.jit(lambda x: x + 1).lower(data).compile()
    # The program may delete every live array, so none is kept.
    return lambda: compiled(jax.device_put(np.zeros(_MARKER_SIZE, np.int32), sharding))


def _raise_deferred_errors(array: Any) -> None:
    spans_devices = isinstance(array, jax.Array) and len(array.sharding.device_set) > 1
    if spans_devices and not _is_settling.get() and (text := _native.take_deferred()):
        raise jax.errors.JaxRuntimeError(f"FAILED_PRECONDITION: {text}")


@functools.cache
def _raise_deferred_errors_on_read() -> None:
    execution.after_reading(_raise_deferred_errors)
    wait: Callable[[Any], Any] = jax.block_until_ready

    # Given several arrays, JAX waits without calling their methods.
    @functools.wraps(wait)
    def block_until_ready(x: Any) -> Any:
        result = wait(x)
        for leaf in jax.tree.leaves(x):
            if not isinstance(leaf, jax.core.Tracer):
                _raise_deferred_errors(leaf)
        return result

    jax.block_until_ready = block_until_ready
