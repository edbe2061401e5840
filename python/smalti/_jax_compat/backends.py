"""Patches of how JAX finds its devices, and the other hosts of a job."""

import contextlib
import dataclasses
import functools
import importlib
import importlib.metadata
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from smalti._base import on_import
from smalti._jax_compat import names

_XLA_ID = vars(jax.Device)["id"]


def backend_has_started() -> bool:
    return bool(names.bridge.backends_are_initialized())


def default_client() -> Any:
    return names.bridge._get_backend_uncached(None)


def use_cpu_for_tpu(before_start: Callable[[], None]) -> None:
    """Serves the CPU's client to whoever asks for the TPU's, and never loads libtpu."""
    backends, get_backend = names.bridge.backends, names.bridge._get_backend_uncached

    def start_backends() -> Any:
        if not backend_has_started():
            before_start()
        return backends()

    def refuse(*_: Any, **__: Any) -> None:
        raise RuntimeError("Smalti emulates the TPU, and does not let JAX load libtpu")

    names.bridge.backends = start_backends
    names.bridge._get_backend_uncached = lambda platform=None: get_backend(
        "cpu" if platform in (None, "tpu") else platform
    )
    names.bridge.get_tpu_library_path = refuse
    factories = names.bridge._backend_factories
    factories["tpu"] = dataclasses.replace(factories["tpu"], factory=refuse)
    names.cloud.running_in_cloud_tpu_vm = False


def read_xla_flags() -> None:
    """Makes XLA parse XLA_FLAGS now. It does so once, when it first needs a default."""
    _ = names.lib.xla_client.CompileOptions().executable_build_options.debug_options


def tell_test_harness_of_tpu() -> None:
    """JAX's own test utilities ask the client for its platform, and not a device."""

    def tell() -> None:
        names.test_util.device_under_test = lambda: "tpu"

    on_import.after_import("jax._src.test_util", tell)


@functools.cache
def _pinned_libtpu() -> tuple[int, ...] | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for requirement in importlib.metadata.requires("jax") or ():
            if pin := re.match(r"libtpu *==([\d.]+)", requirement):
                return names.version(pin[1])
    return None


def assume_current_libtpu() -> None:
    """JAX's version gates see the libtpu that `pip install jax[tpu]` would give."""

    def is_at_least(version: str) -> bool:
        pinned = _pinned_libtpu()
        return pinned is None or pinned >= names.version(version)

    if names.cloud.has("is_libtpu_at_least"):
        original = names.cloud.is_libtpu_at_least
        # Which modules import it by name changes from release to release.
        for name, module in list(sys.modules.items()):
            if name.startswith("jax.") and vars(module).get("is_libtpu_at_least") is original:
                vars(module)["is_libtpu_at_least"] = is_at_least


def set_device_attributes(attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(jax.Device, name, value)


def report_default_backend(platform: str) -> None:
    jax.default_backend = lambda: platform


def xla_id(device: Any) -> int:
    """The id by which XLA knows the device, whatever `device.id` has been made to say."""
    return int(_XLA_ID.__get__(device))


class Job(NamedTuple):
    client: Any  # Of the coordination service.
    coordinator: str
    host: int
    hosts: int


def job() -> Job | None:
    state = names.distributed.global_state
    if state.client is None:
        return None
    return Job(state.client, state.coordinator_address, state.process_id, state.num_processes)


def wrap_job_start(initialize: Callable[..., None]) -> None:
    """`initialize` takes JAX's own function, and then the arguments that the program gave."""
    original = names.distributed.State.initialize

    @functools.wraps(original)
    def wrapped(self: Any, *args: Any, **kwargs: Any) -> None:
        given = inspect.signature(original).bind(self, *args, **kwargs).arguments
        initialize(functools.partial(original, given.pop("self")), **given)

    names.distributed.State.initialize = wrapped


def initialize_job() -> None:
    names.distributed.global_state.initialize()


def keep_collectives_on_loopback() -> None:
    extension = names.distributed._jax
    make = extension.make_gloo_tcp_collectives
    extension.make_gloo_tcp_collectives = functools.partial(make, hostname="127.0.0.1")
