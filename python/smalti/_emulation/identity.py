"""Gives JAX's CPU devices a TPU's identity. The client stays the CPU's, and so does lowering."""

import functools
import os
import re
from typing import Any

import jax

from smalti._base import chips
from smalti._base.options import Options, current_options, process_options
from smalti._emulation import async_dispatch, multihost
from smalti._jax_compat import backends, compilation, lowering_rules

_TPU_COMPILER_OPTIONS = ("xla_tpu_", "xla_jf_", "xla_sc_", "xla_mosaic_", "xla_msa_", "megascale_")

# XLA aborts the process when a device is 40 s late for a collective, as a slow kernel can be.
_COLLECTIVE_TIMEOUTS = {
    "xla_cpu_collective_call_warn_stuck_timeout_seconds": 3600,
    "xla_cpu_collective_call_terminate_timeout_seconds": 86400,
}

_peak_bytes: dict[int, int] = {}


def check_possible(options: Options, present: Options | None) -> None:
    """Raises RuntimeError if JAX's devices exist already, and are not what `options` needs."""
    if not backends.backend_has_started():
        return
    client = backends.default_client()
    if client.platform != "cpu":
        problem = f"JAX has already started its {client.platform} backend"
    elif options.devices not in (None, client.device_count()):
        problem = f"JAX has started with {client.device_count()}, not {options.devices}, "
        problem += "devices"
    elif present and present.chip is not options.chip:
        problem = f"JAX's devices are already {present.chip.name}, not {options.chip.name}"
    else:
        return
    raise RuntimeError(f"{problem}. Call smalti.enable before the program first uses a device.")


def install() -> None:
    # Set now: JAX's test harness fails a test during which the config changes.
    jax.config.update("jax_platforms", "cpu")
    devices = process_options().devices
    if devices is not None and not backends.backend_has_started():
        jax.config.update("jax_num_cpu_devices", devices)
    backends.use_cpu_for_tpu(_configure_backend)
    backends.assume_current_libtpu()
    multihost.install()
    backends.tell_test_harness_of_tpu()
    if backends.backend_has_started():
        _join_hosts()
    compilation.edit_compiler_options(_drop_tpu_options)
    for primitive, parameter in lowering_rules.PLATFORM_PRIMITIVES.items():
        lowering_rules.override_cpu_lowering(primitive, _taking_tpu_branch(parameter))
    attributes = {
        "platform": property(lambda _: "tpu"),
        "device_kind": property(lambda _: current_options().chip.device_kind),
        "num_cores": property(lambda _: current_options().chip.cores_per_device),
        "coords": property(lambda device: _position(device)[0]),
        "core_on_chip": property(lambda device: _position(device)[1]),
        "memory_stats": _memory_stats,
        "__repr__": _repr,
    }
    backends.set_device_attributes(attributes)
    backends.report_default_backend("tpu")


def _join_hosts() -> int:
    hosts = multihost.join()
    if hosts > 1:
        _use_tpu_ids()
    return hosts


@functools.cache
def _use_tpu_ids() -> None:
    """On one host the CPU's ids are a TPU's already."""
    tpu_id = property(lambda device: _tpu_ids(device.client)[backends.xla_id(device)])
    backends.set_device_attributes({"id": tpu_id, "__str__": _str})
    compilation.assign_devices_by_xla_id()


@functools.lru_cache(maxsize=1)
def _tpu_ids(client: Any) -> dict[int, int]:
    """The id that each device would have on a TPU, by XLA's id, which rises with the host."""
    devices = client.devices()
    hosts = len({device.process_index for device in devices})
    ids = chips.ids_by_host(process_options().chip, len(devices), hosts)
    return dict(zip(sorted(map(backends.xla_id, devices)), ids, strict=True))


def _configure_backend() -> None:
    """Runs just before JAX makes its devices, and so after the program's own settings."""
    options = process_options()
    flags = os.environ.get("XLA_FLAGS", "")
    jax.config.update("jax_platforms", "cpu")
    hosts = _join_hosts()
    if options.devices is not None:
        jax.config.update("jax_num_cpu_devices", chips.devices_per_host(options.devices, hosts))
    devices = jax.config.values["jax_num_cpu_devices"]
    if devices < 1:
        counts = re.findall(r"--xla_force_host_platform_device_count=(\d+)", flags)
        devices = int(counts[-1]) if counts else 1
    devices *= hosts
    chips.set_slice_variables(options.chip, devices)
    # XLA_FLAGS may also name a file of flags.
    if devices > 1 and flags.lstrip()[:1] in ("", "-"):
        more = (f"--{name}={v}" for name, v in _COLLECTIVE_TIMEOUTS.items() if name not in flags)
        # Only for a moment: another XLA, such as torch-xla's, aborts on flags that it lacks.
        os.environ["XLA_FLAGS"] = " ".join([flags, *more])
        backends.read_xla_flags()
        os.environ["XLA_FLAGS"] = flags


def _drop_tpu_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in options.items() if not name.startswith(_TPU_COMPILER_OPTIONS)}


def _position(device: Any) -> tuple[list[int], int]:
    return chips.position(current_options().chip, device.client.device_count(), device.id)


def _repr(device: Any) -> str:
    (x, y, z), core = _position(device)
    place = f"coords=({x},{y},{z}), core_on_chip={core}"
    return f"TpuDevice(id={device.id}, process_index={device.process_index}, {place})"


def _str(device: Any) -> str:
    (x, y, z), core = _position(device)
    return f"TPU_{device.id}(process={device.process_index},({x},{y},{z},{core}))"


def _memory_stats(device: Any) -> dict[str, int]:
    with async_dispatch.internal_reads():
        sizes = {
            shard.data.unsafe_buffer_pointer(): shard.data.nbytes
            for array in device.client.live_arrays()
            for shard in array.addressable_shards
            if shard.device == device
        }
    limit, used = current_options().chip.hbm_bytes, sum(sizes.values())
    peak = _peak_bytes[device.id] = max(used, _peak_bytes.get(device.id, 0))
    return {
        "num_allocs": len(sizes),
        "bytes_in_use": used,
        "peak_bytes_in_use": peak,
        "largest_alloc_size": max(sizes.values(), default=0),
        "bytes_limit": limit,
        "bytes_reserved": 0,
        "peak_bytes_reserved": 0,
        "bytes_reservable_limit": max(limit - used, 0),
        "largest_free_block_bytes": max(limit - used, 0),
    }


def _taking_tpu_branch(parameter: str) -> lowering_rules.Rule:
    """A rule for lax.platform_dependent, which names each branch's platforms; None is any other."""

    def rule(original: lowering_rules.Rule, ctx: Any, *args: Any, **params: Any) -> Any:
        branches = params.get(parameter) or ()
        for chosen, platforms in enumerate(branches):
            if platforms is None or "tpu" in platforms:
                params[parameter] = tuple(
                    ("cpu",) if i == chosen else () for i in range(len(branches))
                )
                break
        return original(ctx, *args, **params)

    return rule
