"""Lowers TPU kernels for the CPU: JAX's own TPU lowering, then a call of the interpreter."""

import contextvars
import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jax

from smalti import _execution, _jax_private, _native, _options, _refusals
from smalti._jax_private import Frame, Rule, hlo, ir

TARGET = "smalti_kernel"


@dataclasses.dataclass
class _Call:
    site: Frame | None
    accepted: bool = False  # By JAX. Any later exception is Smalti's.


# The kernel that is being lowered for the interpreter, rather than for a real TPU.
_call: contextvars.ContextVar[_Call | None] = contextvars.ContextVar("call", default=None)


def install() -> None:
    jax.ffi.register_ffi_target(TARGET, _native.kernel_handler(), platform="cpu")
    _jax_private.classify_frames(Path(__file__).parent)
    _jax_private.intercept_tpu_custom_call(_lower_custom_call)
    _jax_private.drop_interpreter_effects(lambda mode: not _is_left_to_jax({"interpret": mode}))
    for primitive, tpu_rule in _jax_private.KERNEL_PRIMITIVES.items():
        _jax_private.override_cpu_lowering(primitive, functools.partial(_lower_kernel, tpu_rule))


def _is_left_to_jax(params: Mapping[str, Any]) -> bool:
    if params.get("interpret") and _options.current().keep_interpret:
        return True
    settings = (params.get(name) for name in ("interpret", "compiler_params", "mesh"))
    return any(map(_jax_private.is_for_gpu, (*settings, *params.get("meshes", ()))))


def _lower_kernel(tpu_rule: Rule, cpu_rule: Rule, ctx: Any, *args: Any, **params: Any) -> Any:
    if _is_left_to_jax(params):
        return cpu_rule(ctx, *args, **params)
    call = _Call(_jax_private.call_site())
    token = _call.set(call)
    try:
        with _jax_private.keeping_source_lines():
            results = tpu_rule(ctx, *args, **params)
    except Exception as error:
        if not call.accepted:
            _refusals.record(error, params, call.site)
        raise
    finally:
        _call.reset(token)
    _jax_private.pass_tokens_through(ctx)
    return results


def _lower_custom_call(tpu_rule: Rule, ctx: Any, *operands: Any, **params: Any) -> Any:
    call = _call.get()
    if call is None:
        return tpu_rule(ctx, *operands, **params)
    result_types = _jax_private.result_types_of(tpu_rule, ctx, *operands, **params)
    call.accepted = True
    described = _describe(params, [operand.type for operand in operands], result_types, call.site)
    source = _native.import_mosaic(_jax_private.mosaic_text(params["config"]), described)
    if isinstance(source, _native.Finding):
        _fail(source)
    return emit_kernel(
        ctx,
        source,
        described.kernel_name,
        operands,
        result_types,
        aliases=dict(described.aliases),
        has_side_effect=described.side_effects != _native.SideEffects.PURE,
    )


def emit_kernel(
    ctx: Any,
    source: str,
    name: str,
    operands: Sequence[Any],
    result_types: Sequence[Any],
    *,
    aliases: Mapping[int, int],
    has_side_effect: bool,
) -> list[Any]:
    """Emits a call of a kernel of the dialect. Plans it now, to raise `unsupported` at once."""
    options = _options.current()
    digest = hashlib.sha256(source.encode()).hexdigest()
    if options.dump:
        options.dump.mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:100]
        (options.dump / f"{stem}-{digest[:8]}.mlir").write_text(source, encoding="utf-8")
    if finding := _native.plan(digest, source, name):
        _fail(finding)

    devices = _jax_private.device_count(ctx)
    _execution.expect_kernel(has_peers=devices > 1)
    attributes: dict[str, str | bool | int] = {
        "kernel": source,
        "digest": digest,
        "name": name,
        "tpu": options.chip.name,
        "checks": options.checks,
        "exact": options.numerics == "exact",
        "threads": max(1, options.threads // devices),
        "has_peers": devices > 1,
    }
    return _jax_private.ffi_call(
        TARGET,
        [_logical_device(devices), *operands],
        result_types,
        attributes,
        aliases={operand + 1: result for operand, result in aliases.items()},
        has_side_effect=has_side_effect,
    )


def _logical_device(devices: int) -> Any:
    """The device's place in the mesh, from which a kernel works out its axis indices."""
    if devices > 1:
        return hlo.partition_id()
    u32 = ir.IntegerType.get_unsigned(32)
    scalar = ir.RankedTensorType.get([], u32)
    return hlo.constant(ir.DenseElementsAttr.get_splat(scalar, ir.IntegerAttr.get(u32, 0)))


def _describe(
    params: Mapping[str, Any], operands: Sequence[Any], results: Sequence[Any], site: Frame | None
) -> _native.CustomCall:
    operand_spaces, result_spaces = _jax_private.memory_spaces(params["config"])
    effects = params["has_side_effects"]
    if isinstance(effects, bool):
        effects = _native.SideEffects["SIDE_EFFECTING" if effects else "PURE"]
    call = _native.CustomCall()
    call.kernel_name = params["kernel_name"] or "kernel"
    call.backend_config = _jax_private.backend_config(params["config"])
    call.side_effects = _native.SideEffects[effects.name]
    call.metadata = json.dumps(dict(params["metadata"])) if params["metadata"] else ""
    call.operands = _arrays(operands, operand_spaces)
    call.results = _arrays(results, result_spaces)
    call.aliases = list(params["input_output_aliases"])
    call.call_site = [_native.Frame(*site)] if site else []
    return call


def _arrays(types: Sequence[Any], spaces: Mapping[int, str]) -> list[_native.CallArray]:
    return [
        _native.CallArray(array.shape, str(array.element_type).removeprefix("u"), spaces.get(i, ""))
        for i, array in enumerate(map(ir.RankedTensorType, types))
    ]


def _fail(finding: _native.Finding) -> NoReturn:
    _native.record(finding, _options.current().chip.name)
    raise jax.errors.JaxRuntimeError(f"UNIMPLEMENTED: {finding.render(False).rstrip()}")
