"""A `tpu_custom_call` as plain data, which can be sent to the compiler's process."""

import base64
import dataclasses
import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from smalti import _native

# NumPy's name for each element type of the dialect, whose integers have no sign.
DTYPES = {
    "i1": "bool",
    "i2": "int2",
    "i4": "int4",
    "i8": "int8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f4E2M1FN": "float4_e2m1fn",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E4M3B11FNUZ": "float8_e4m3b11fnuz",
    "f8E5M2": "float8_e5m2",
    "f8E8M0FNU": "float8_e8m0fnu",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
}


def _settings(backend_config: str) -> dict[str, Any]:
    return dict(json.loads(backend_config)["custom_call_config"])


def module_in(backend_config: str) -> bytes:
    """Mosaic's bytecode."""
    return base64.b64decode(_settings(backend_config)["body"])


def cost_estimate_in(backend_config: str) -> dict[str, int]:
    estimate = _settings(backend_config).get("cost_estimate", {})
    return {key: estimate.get(key, 0) for key in ("flops", "transcendentals", "bytes_accessed")}


class Array(NamedTuple):
    shape: tuple[int, ...]
    element_type: str  # As MLIR spells it.
    memory_space: str
    semaphores: str = ""

    def __str__(self) -> str:
        return f"{self.element_type}[{', '.join(map(str, self.shape))}]"


@dataclasses.dataclass(frozen=True)
class TpuCall:
    """See lowering/custom_call.h."""

    name: str
    backend_config: str
    side_effects: str
    metadata: str
    operands: tuple[Array, ...]
    results: tuple[Array, ...]
    aliases: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, call: _native.CustomCall) -> Self:
        def arrays(native: Sequence[_native.CallArray]) -> tuple[Array, ...]:
            return tuple(
                Array(tuple(a.shape), a.element_type, a.memory_space, a.semaphores) for a in native
            )

        return cls(
            name=call.kernel_name,
            backend_config=call.backend_config,
            side_effects=call.side_effects.name,
            metadata=call.metadata,
            operands=arrays(call.operands),
            results=arrays(call.results),
            aliases=tuple(call.aliases),
        )

    def config(self) -> dict[str, Any]:
        return dict(json.loads(self.backend_config))

    def module(self) -> bytes:
        return module_in(self.backend_config)

    def config_with_body(self, body: str) -> str:
        config = self.config()
        config["custom_call_config"]["body"] = body
        return json.dumps(config)

    def communicates(self) -> bool:
        settings = _settings(self.backend_config)
        return bool(settings.get("has_communication")) or "collective_id" in settings

    def runs_on_sparse_core(self) -> bool:
        return self.config().get("device_type") == "DEVICE_TYPE_SPARSECORE"
