"""Takes the place of libtpu behind the two calls by which Smalti's compiler_child.py reaches it.

The rest of that process is real, and JAX lowers each kernel's computation for a TPU. This reads the
lowered call, and answers in the forms that Smalti parses. Its few rules are there to drive Smalti's
side; they say nothing of what libtpu accepts. A kernel's name may ask for a `_mishap`.
"""

import base64
import json
import math
import os
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
from jax.experimental import topologies

from smalti._jax_compat import mosaic
from smalti._jax_compat.stablehlo import ir

MIB = 2**20
MATMUL_BUNDLES = 100_000
NEWEST_VERSION = 998
FLAGS = os.environ.get("LIBTPU_INIT_ARGS", "")  # libtpu reads them once.

_slices = {}  # The name and settings of each, by its devices.
_lower = jax.stages.Traced.lower


def _error(text):
    return jax.errors.JaxRuntimeError(text)


def _get_topology_desc(name, platform, **settings):
    assert platform == "tpu"
    if name.startswith(os.environ.get("FAKE_LIBTPU_LACKS", "?")):
        raise _error(f"INVALID_ARGUMENT: no topology {name}")
    # Each slice has devices of its own, by which a computation tells which it is for.
    first = 4 * len(_slices)
    devices = jax.devices()[first : first + 4]
    _slices[devices[0].id] = name, settings
    return SimpleNamespace(devices=devices)


def _lower_for_tpu(traced, **_):
    return _lower(traced, lowering_platforms=("tpu",))


def _ops(op):
    """It and those within it, in order."""
    yield op
    for region in op.regions:
        for block in region.blocks:
            for inner in block.operations:
                yield from _ops(inner.operation)


def _name(op):
    return op.name.removeprefix("stable_mosaic.")


def _mishap(kernel, facts):
    if kernel == "aborts":
        print("F0102 03:04:05.678 9 emitter.cc:10] Check failed: a == b", file=sys.stderr)
        print("*** Check failure stack trace: ***", file=sys.stderr, flush=True)
        os.abort()
    if kernel == "exits":
        sys.exit("the last words")
    if kernel == "fills_the_disk":
        raise _error("INTERNAL: No space left on device")
    if kernel == "is_reworded":
        raise ValueError("JAX's own words") from _error("INTERNAL: the compiler's words")
    if kernel == "breaks_jax":
        raise KeyError("not from the compiler")
    if kernel == "echoes":
        raise _error(f"INTERNAL: {facts}")


def _check_op(op, slice_name):
    reason = None
    if _name(op).startswith("elsewhere."):
        reason = f"Not implemented: {op.name}"
    elif _name(op) == "tpu.matmul" and slice_name.startswith("v4"):
        if (rhs := str(op.operands[1].type)).endswith("xi8>"):
            reason = f"Unsupported matmul RHS type on target: {rhs}"
    elif _name(op) in ("vector.load", "tpu.vector_load"):
        lane = [each for each in op.operands if str(each.type) == "index"][-1]
        while isinstance(lane, ir.OpResult) and _name(lane.owner.operation) == "arith.index_cast":
            lane = lane.owner.operands[0]
        if isinstance(lane, ir.OpResult) and _name(lane.owner.operation) == "memref.load":
            reason = "cannot statically prove that index in dimension 1 is a multiple of 128"
    if reason:
        raise _error(
            f"INTERNAL: Mosaic failed to compile TPU kernel: {reason}\n\n"
            f"at location: {op.location}\n\nThe MLIR operation involved:\n  {op.name}"
        )


def _bytes_in(function, space):
    types = (str(argument.type) for argument in function.regions[0].blocks[0].arguments)
    found = (re.match(rf"memref<((?:\d+x)*)[a-z]+(\d+).*<{space}>", each) for each in types)
    return sum(math.prod(map(int, f[1].split("x")[:-1])) * int(f[2]) // 8 for f in found if f)


def _vmem_limit(config, options, slice_name):
    if own := config.get("scoped_memory_configs"):
        return int(own[0]["size"])
    flags = " ".join([FLAGS, *(f"{name}={value}" for name, value in options.items())])
    if kib := re.findall(r"xla_tpu_scoped_vmem_limit_kib=(\d+)", flags):
        return int(kib[-1]) * 1024
    return (32 if slice_name.startswith(("v6e", "tpu7x")) else 16) * MIB


def _check_memory(function, limit):
    """Returns the bytes of VMEM."""
    if (smem := _bytes_in(function, "smem")) > MIB:
        raise _error(
            "RESOURCE_EXHAUSTED: Ran out of memory in memory space smem. "
            f"Used {smem / MIB:.2f}M of 1.00M smem."
        )
    vmem = _bytes_in(function, "vmem") * (2 if "window_params" in function.attributes else 1)
    if vmem > limit:
        raise _error(
            "RESOURCE_EXHAUSTED: Ran out of memory in memory space vmem. "
            f"Scoped allocation with size {vmem / MIB:.2f}M and limit {limit / MIB:.2f}M"
        )
    return vmem


def _dump_schedule(function, folder):
    """A straight run of bundles for each matmul and store."""
    lines = []
    for op in _ops(function):
        if count := {"tpu.matmul": MATMUL_BUNDLES, "tpu.vector_store": 1}.get(_name(op)):
            lines += [f"0 PF: {{ %v = op /* {op.location} */ }}", *["0 : {}"] * (count - 1)]
    Path(folder, "1-smalti_kernel.1-7-packed-bundles-post-ra.txt").write_text("\n".join(lines))
    Path(folder, "1-copy.2-7-packed-bundles-post-ra.txt").write_text("0 : {}\n" * 9)


def _compiled_line(name, config):
    text = json.dumps(config, separators=(",", ":"))
    return f'  %{name} = custom-call(), custom_call_target="tpu_custom_call", backend_config={text}'


def _compile(lowered, options):
    computation = lowered.compiler_ir().operation
    *helpers, call = (
        op
        for op in _ops(computation)
        if op.name == "stablehlo.custom_call"
        and op.attributes["call_target_name"].value == "tpu_custom_call"
    )
    assert call.attributes["has_side_effect"].value, "XLA would be free to drop the call"
    devices = lowered._lowering._device_list
    slice_name, settings = _slices[devices[0].id]
    config = json.loads(call.attributes["backend_config"].value)
    kernel = call.attributes["kernel_name"].value
    _mishap(kernel, f"{slice_name} {settings}, {len(devices)} devices, {options}")

    body = base64.b64decode(config.pop("custom_call_config")["body"])
    module = ir.Module.parse(body, mosaic._mosaic_context())
    if (version := module.operation.attributes["stable_mosaic.version"].value) > NEWEST_VERSION:
        raise _error(f"INTERNAL: Unsupported version: expected <= {NEWEST_VERSION}, got {version}")
    function = next(op for op in _ops(module.operation) if _name(op) == "func.func")
    for op in _ops(function):
        _check_op(op, slice_name)
    vmem = _check_memory(function, _vmem_limit(config, options, slice_name))
    if (folder := re.search(r"--xla_jf_dump_to=(\S+)", FLAGS)) and kernel != "has_no_schedule":
        _dump_schedule(function, folder[1])

    sizes = [{"memory_space": "1", "size": str(vmem)}, {"memory_space": "2", "size": "512"}]
    lines = [_compiled_line("smalti_semaphores.1", {}) for _ in helpers]
    lines.append(_compiled_line("smalti_kernel.1", config | {"used_scoped_memory_configs": sizes}))
    return SimpleNamespace(as_text=lambda: "\n".join(lines))


jax.config.update("jax_num_cpu_devices", 64)
topologies.get_topology_desc = _get_topology_desc
jax.stages.Traced.lower = _lower_for_tpu
jax.stages.Lowered.compile = _compile
