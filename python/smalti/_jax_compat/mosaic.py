"""Reads the Mosaic module and the settings in a TPU custom call."""

import dataclasses
import functools
import re
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import jax

from smalti import _native
from smalti._jax_compat import names
from smalti._jax_compat.stablehlo import ir

_VERSION = "stable_mosaic.version"


def is_jax_newer_than(release: str) -> bool:
    return names.version(jax.__version__) > names.version(release)


def mosaic_has_logistic() -> bool:
    return hasattr(names.mosaic.tpu, "logistic")


def gathers_wrap() -> bool:
    """Up to this release, Mosaic counts a gather's indices modulo its axis."""
    return not is_jax_newer_than("0.12.1")


def _mosaic_context() -> Any:
    context = names.mlir.make_ir_context()
    names.lib.tpu.register_dialect(context)
    context.allow_unregistered_dialects = True
    return context


def _run_serde(module: Any, options: str) -> None:
    with module.context:
        passes = names.passes.PassManager.parse(f"builtin.module(mosaic-serde{{{options}}})")
        passes.run(module.operation)


def _version_of(module: Any) -> int:
    """0 for a module that does not say, which the import refuses."""
    attributes = module.operation.attributes
    return int(attributes[_VERSION].value) if _VERSION in attributes else 0


@functools.cache
def _newest_mosaic_version() -> int:
    with _mosaic_context(), ir.Location.unknown():
        module = ir.Module.create()
    _run_serde(module, "serialize=true")
    return _version_of(module)


def mosaic_version(ctx: Any | None) -> int:
    """The version that JAX would write here: an older one for jax.export or an old libtpu."""
    return int((ctx and names.custom_call.get_ir_version(ctx)) or _newest_mosaic_version())


def mosaic_module(config: Any) -> bytes:
    return bytes(config.lowered_module_asm)


def _text(module: Any, *, locations: bool) -> str:
    # Four times as fast as get_asm, which makes a Python string of each token.
    with tempfile.NamedTemporaryFile() as file:
        module.operation.print(
            file=file.name,
            print_generic_op_form=True,
            enable_debug_info=locations,
            assume_verified=True,
        )
        return file.read().decode()


def mosaic_text(bytecode: bytes, *, locations: bool = True) -> str:
    """The module as generic text. Our MLIR cannot read all of a newer one's bytecode."""
    return _text(ir.Module.parse(bytecode, _mosaic_context()), locations=locations)


def deserialized(bytecode: bytes) -> Any:
    """The module, upgraded from stable Mosaic to this jaxlib's ops."""
    module = ir.Module.parse(bytecode, _mosaic_context())
    _run_serde(module, "serialize=false")
    return module


def import_kernel(bytecode: bytes, call: _native.CustomCall) -> str | _native.Finding:
    """The kernel in the dialect. jaxlib first downgrades a version that Smalti does not know."""
    module = ir.Module.parse(bytecode, _mosaic_context())
    version, known = _version_of(module), _native.NEWEST_MOSAIC_VERSION
    if version > known:
        _tell_of_downgrade(version, known)
        try:
            module = deserialized(bytecode)
            _run_serde(module, f"serialize=true target-version={known}")
        except ir.MLIRError as error:
            return _not_downgraded(error, call, version)
    return _native.import_mosaic(_text(module, locations=True), call)


@functools.cache
def _tell_of_downgrade(version: int, known: int) -> None:
    print(
        f"smalti: JAX {jax.__version__} writes Mosaic {version}, which is newer than this Smalti; "
        f"jaxlib downgrades each kernel to {known}",
        file=sys.stderr,
    )


def _not_downgraded(error: Any, call: _native.CustomCall, version: int) -> _native.Finding:
    first = error.error_diagnostics[0]
    about = [first.message, *(note.message for note in first.notes)]
    op = re.search(r"""['"](?:stable_mosaic\.)?([a-z]+\.[\w.]+)['"]""", " ".join(about))
    reason = re.sub(r"^'[\w.]+' op ", "", first.message)
    what = f"this use of {op[1]}" if op else "this kernel"
    message = f"Smalti does not support {what}, which needs Mosaic {version}: {reason}"
    labels = [_native.Label(site, "the kernel is called here") for site in call.call_site[:1]]
    if at := re.search(r'"([^"]+)":(\d+):(\d+)', str(first.location)):
        labels.insert(
            0, _native.Label(_native.Frame(at[1], int(at[2]), int(at[3]) + 1, 0, 0), "here")
        )
    advice = f"upgrade Smalti, or install JAX {names.TESTED[-1]}"
    return _native.make_finding("unsupported", True, call.kernel_name, message, labels, advice)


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


def as_mosaic_error(
    error: Exception, function: str, places: Sequence[tuple[str, int, int]]
) -> Exception:
    """What JAX makes of a compiler's error that names an op. The innermost place comes first."""
    errors = names.mosaic_errors
    frames = [errors.RawFrame(function, *place) for place in places[:1]]
    refusal: Exception = errors.MosaicError(*error.args)
    return refusal.with_traceback(errors.traceback_from_raw_frames(frames))
