"""A kernel as torch-xla passes it around: the config of a `tpu_custom_call`, and nothing else."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from smalti import _native
from smalti._base import tpu_call
from smalti._base.mlir_file import MlirKernel
from smalti._emulation import loaded_kernel, lowering
from smalti._jax_compat import frames, mosaic, stablehlo
from smalti._jax_compat.frames import Frame

_ELEMENT_TYPES = {dtype: element for element, dtype in tpu_call.DTYPES.items()}

_importable: set[int] = set()  # The payloads that were imported as JAX traced them.


def keep_in_modules() -> None:
    lowering.keep_whole_configs()
    jax.clear_caches()


def first_in(module: Any) -> str | None:
    """What torch-xla would take from the same function, lowered for a TPU."""
    calls = stablehlo.frontend_attributes_of(module, lowering.TARGET, is_nested=False)
    payload = next((call[lowering.CONFIG] for call in calls if lowering.CONFIG in call), None)
    _importable.add(hash(payload))
    return payload


def has_kernels(module: Any) -> bool:
    return bool(stablehlo.frontend_attributes_of(module, lowering.TARGET, is_nested=True))


def as_function(
    payload: str, operands: Sequence[jax.ShapeDtypeStruct], results: Sequence[jax.ShapeDtypeStruct]
) -> Callable[..., list[Any]]:
    """A jitted function. Like torch-xla, it knows nothing of the original call's aliases."""
    if not isinstance(payload, str):
        raise TypeError("there is no payload: the function must call a Pallas kernel, in no loop")
    return _function(payload, tuple(operands), tuple(results), frames.call_site())


@functools.lru_cache(maxsize=256)
def _function(
    payload: str, operands: tuple[Any, ...], results: tuple[Any, ...], site: Frame | None
) -> Callable[..., list[Any]]:
    try:
        module = tpu_call.module_in(payload)
        name = mosaic.mosaic_name(module)
    except (KeyError, TypeError, ValueError, stablehlo.ir.MLIRError) as error:
        raise ValueError(f"the payload is not the config of a Mosaic kernel: {error!r}") from None
    call = _native.CustomCall()
    call.kernel_name = name
    call.backend_config = payload
    call.operands, call.results = list(map(_array, operands)), list(map(_array, results))
    call.call_site = [_native.Frame(*site)] if site else []
    source = mosaic.import_kernel(module, call)
    if isinstance(source, _native.Finding):
        if hash(payload) in _importable:
            problem = f"the call's tensors are not those of the kernel: {source.message}"
            advice = "match the results to the pallas_call's `out_shape`, and the operands too"
            source = _native.make_finding(
                "target-refusal", True, name, problem, source.labels, advice
            )
        lowering.fail(source)
    kernel = loaded_kernel.as_function(MlirKernel.parse(source, name))

    def run(*arrays: Any) -> list[Any]:
        # The dialect's integers have no sign.
        pairs = zip(jax.tree.leaves(kernel(*arrays)), results, strict=True)
        return [array.view(result.dtype) for array, result in pairs]

    return jax.jit(run)


def _array(array: jax.ShapeDtypeStruct) -> _native.CallArray:
    element = _ELEMENT_TYPES.get(str(array.dtype).removeprefix("u"))
    if element is None:
        raise TypeError(f"a TPU kernel has no arrays of {array.dtype}")
    return _native.CallArray(array.shape, element, "")
