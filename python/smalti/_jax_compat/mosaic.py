"""Reads the Mosaic module and the settings in a TPU custom call."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from smalti._jax_compat import names
from smalti._jax_compat.stablehlo import ir


def mosaic_has_logistic() -> bool:
    return hasattr(names.mosaic.tpu, "logistic")


def _mosaic_context() -> Any:
    context = names.mlir.make_ir_context()
    names.lib.tpu.register_dialect(context)
    context.allow_unregistered_dialects = True
    return context


@functools.cache
def _newest_mosaic_version() -> int:
    with _mosaic_context(), ir.Location.unknown():
        module = ir.Module.create().operation
        names.passes.PassManager.parse("builtin.module(mosaic-serde{serialize=true})").run(module)
        return int(ir.IntegerAttr(module.attributes["stable_mosaic.version"]).value)


def mosaic_version(ctx: Any | None) -> int:
    """The version that JAX would write here: an older one for jax.export or an old libtpu."""
    return int((ctx and names.custom_call.get_ir_version(ctx)) or _newest_mosaic_version())


def mosaic_module(config: Any) -> bytes:
    return bytes(config.lowered_module_asm)


def mosaic_text(bytecode: bytes, *, locations: bool = True) -> str:
    """The module as generic text. Our MLIR cannot read all of a newer one's bytecode."""
    module = ir.Module.parse(bytecode, _mosaic_context())
    return str(
        module.operation.get_asm(
            print_generic_op_form=True, enable_debug_info=locations, assume_verified=True
        )
    )


def mosaic_name(bytecode: bytes) -> str:
    attributes = ir.Module.parse(bytecode, _mosaic_context()).operation.attributes
    return str(attributes["sym_name"].value) if "sym_name" in attributes else "kernel"


def backend_config(config: Any) -> str:
    """The custom call's JSON, less the module."""
    return str(dataclasses.replace(config, lowered_module_asm=b"").to_json().decode())


def memory_spaces(config: Any) -> tuple[dict[int, str], dict[int, str]]:
    """Where the call pins operands and results, by their index."""

    def named(spaces: Sequence[Any] | None) -> dict[int, str]:
        pinned = ((i, space) for i, space in enumerate(spaces or ()) if space is not None)
        return {i: space.name.lower().removesuffix("_mem") for i, space in pinned}

    return named(config.input_memory_spaces), named(config.output_memory_spaces)
