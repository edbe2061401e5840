"""A kernel of the dialect as a JAX primitive: interpreted on a CPU, and Mosaic on a TPU."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from smalti._base import tpu_call
from smalti._base.mlir_file import MlirKernel
from smalti._base.options import current_options
from smalti._emulation import lowering, startup
from smalti._jax_compat import frames, lowering_rules, mosaic, stablehlo
from smalti._jax_compat.frames import Frame
from smalti._libtpu import verdicts

_kernel_p = Primitive("smalti_kernel")
_kernel_p.multiple_results = True


def as_function(kernel: MlirKernel) -> Callable[..., Any]:
    def call(*operands: Any) -> Any:
        checked = lowering_rules.varying_alike(_checked(kernel, operands))
        results = _kernel_p.bind(*checked, kernel=kernel)
        return results[0] if len(results) == 1 else tuple(results)

    call.__name__ = call.__qualname__ = kernel.call.name
    return jax.jit(call)


def _dtype(array: tpu_call.Array) -> Any:
    return jnp.dtype(tpu_call.DTYPES[array.element_type])


def _spelled(dtype: Any, shape: Sequence[int]) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"


def _checked(kernel: MlirKernel, operands: Sequence[Any]) -> list[Any]:
    name, expected = kernel.call.name, kernel.call.operands
    if len(operands) != len(expected):
        raise TypeError(
            f"kernel `{name}` takes {len(expected)} argument{'s' * (len(expected) != 1)} "
            f"({', '.join(kernel.operand_names)}), but was given {len(operands)}"
        )
    return [
        _checked_operand(f"argument {i + 1} of kernel `{name}`, `{label}`,", operand, array)
        for i, (operand, array, label) in enumerate(
            zip(operands, expected, kernel.operand_names, strict=True)
        )
    ]


def _checked_operand(which: str, operand: Any, array: tpu_call.Array) -> Any:
    dtype = _dtype(array)
    demand = f"{which} must be {_spelled(dtype, array.shape)}"
    if not isinstance(operand, jax.Array | bool | int | float) and not hasattr(operand, "dtype"):
        raise TypeError(f"{demand}, but is a {type(operand).__name__}")
    given = jax.typeof(operand)
    # A Python number takes the kernel's type. The dialect's integers have no sign.
    is_number = given.weak_type and jnp.result_type(operand, dtype) == dtype
    is_right_type = is_number or str(given.dtype) in (str(dtype), f"u{dtype}")
    if not is_right_type or given.shape != array.shape:
        error = ValueError if is_right_type else TypeError
        raise error(f"{demand}, but is {_spelled(given.dtype, given.shape)}")
    if is_number:
        return jnp.asarray(operand, dtype)
    return jax.lax.bitcast_convert_type(operand, dtype) if given.dtype != dtype else operand


def _abstract_eval(*operands: Any, kernel: MlirKernel) -> tuple[list[Any], Any]:
    results = [
        lowering_rules.array_varying_like(operands, array.shape, _dtype(array))
        for array in kernel.call.results
    ]
    is_kept = kernel.call.side_effects == "SIDE_EFFECTING"
    return results, lowering_rules.side_effects() if is_kept else frozenset()


@functools.lru_cache(maxsize=64)
def _jitted(kernel: MlirKernel) -> Callable[..., Any]:
    return jax.jit(functools.partial(_kernel_p.bind, kernel=kernel))


def _run_eagerly(*operands: Any, kernel: MlirKernel) -> Any:
    with jax.disable_jit(False):
        return _jitted(kernel)(*operands)


def _batch_as_loop(
    operands: Sequence[Any], axes: Sequence[int | None], *, kernel: MlirKernel
) -> tuple[list[Any], list[int]]:
    mapped = {i: jnp.moveaxis(operands[i], a, 0) for i, a in enumerate(axes) if a is not None}

    def call(slices: dict[int, Any]) -> Any:
        return _kernel_p.bind(*(slices.get(i, x) for i, x in enumerate(operands)), kernel=kernel)

    results = jax.lax.map(call, mapped)
    return results, [0] * len(results)


def _no_derivative(*_: Any, kernel: MlirKernel) -> NoReturn:
    raise NotImplementedError(
        f"JAX cannot differentiate kernel `{kernel.call.name}`, which is written in the Smalti "
        "dialect. Give it a derivative with jax.custom_vjp or jax.custom_jvp."
    )


def _check_not_partitioned(ctx: Any, kernel: MlirKernel) -> None:
    if lowering_rules.is_partitioned_by_xla(ctx):
        raise NotImplementedError(
            f"XLA cannot split kernel `{kernel.call.name}` among devices. Call it in jax.shard_map."
        )


def _lower_for_tpu(ctx: Any, *operands: Any, kernel: MlirKernel) -> list[Any]:
    _check_not_partitioned(ctx, kernel)
    call = kernel.export(mosaic.mosaic_version(ctx))
    return stablehlo.tpu_custom_call(call, operands, stablehlo.result_types(ctx))


def _lower_for_cpu(ctx: Any, *operands: Any, kernel: MlirKernel) -> list[Any]:
    _check_not_partitioned(ctx, kernel)
    startup.start_interpreter()
    options, site = current_options(), frames.call_site()
    version, devices = mosaic.mosaic_version(ctx), lowering_rules.device_count(ctx)

    def for_compiler() -> verdicts.KernelToCompile:
        definition = Frame(*kernel.location) if kernel.location else None
        return verdicts.KernelToCompile(kernel.export(version), options, definition, site, devices)

    return lowering.emit_kernel(
        ctx,
        kernel.text,
        kernel.call.name,
        operands,
        stablehlo.result_types(ctx),
        aliases=dict(kernel.call.aliases),
        has_side_effect=kernel.call.side_effects != "PURE",
        origin=kernel.origin,
        for_compiler=for_compiler,
        site=site,
    )


_kernel_p.def_effectful_abstract_eval(_abstract_eval)
_kernel_p.def_impl(_run_eagerly)
batching.primitive_batchers[_kernel_p] = _batch_as_loop
ad.primitive_jvps[_kernel_p] = _no_derivative
mlir.register_lowering(_kernel_p, _lower_for_cpu, platform="cpu")
mlir.register_lowering(_kernel_p, _lower_for_tpu, platform="tpu")
