"""A recording of kernel calls: a zip file of JSON, kernels in the dialect, and .npy arrays."""

import dataclasses
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

VERSION = 1
_MANIFEST = "recording.json"


@dataclasses.dataclass
class Call:
    """A kernel's first call. Each list of arrays is one device's, in the order of the mesh."""

    kernel: str
    source: str
    operands: list[list[Any]]
    results: list[list[Any]]
    measured_seconds: list[float] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Recording:
    tpu: str
    is_emulated: bool
    jax_version: str
    calls: list[Call]

    def write(self, path: Path) -> None:
        """Leaves the old file as it was, unless the new one is whole."""
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                manifest = {
                    "version": VERSION,
                    "tpu": self.tpu,
                    "emulated": self.is_emulated,
                    "jax": self.jax_version,
                    "calls": [_write_call(archive, str(i), c) for i, c in enumerate(self.calls)],
                }
                archive.writestr(_MANIFEST, json.dumps(manifest, indent=2) + "\n")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises OSError, or ValueError for a file that is not a recording that this can read."""
        try:
            with zipfile.ZipFile(path) as archive:
                manifest = json.loads(archive.read(_MANIFEST))
                if manifest["version"] != VERSION:
                    raise ValueError(
                        f"it is of version {manifest['version']}, not {VERSION}; upgrade Smalti"
                    )
                calls = [_read_call(archive, call) for call in manifest["calls"]]
                return cls(
                    str(manifest["tpu"]),
                    manifest["emulated"] is not False,
                    str(manifest["jax"]),
                    calls,
                )
        except (
            LookupError,
            TypeError,
            ValueError,
            EOFError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"cannot read {path} as a recording: {cause}") from error


def _write_call(archive: zipfile.ZipFile, folder: str, call: Call) -> dict[str, Any]:
    def write(name: str, array: Any) -> dict[str, str]:
        # .npy has no name for bf16 and the narrower types, so every array goes as its bits.
        with archive.open(name, "w", force_zip64=True) as file:
            np.save(file, array.view(f"<u{array.dtype.itemsize}"), allow_pickle=False)
        return {"file": name, "dtype": array.dtype.name}

    def write_all(role: str, devices: list[list[Any]]) -> list[list[dict[str, str]]]:
        return [
            [write(f"{folder}/{device}/{role}{i}.npy", array) for i, array in enumerate(arrays)]
            for device, arrays in enumerate(devices)
        ]

    archive.writestr(f"{folder}/kernel.mlir", call.source)
    return {
        "kernel": call.kernel,
        "source": f"{folder}/kernel.mlir",
        "operands": write_all("operand", call.operands),
        "results": write_all("result", call.results),
        "measured_seconds": call.measured_seconds,
    }


def _read_call(archive: zipfile.ZipFile, call: dict[str, Any]) -> Call:
    def read(entry: dict[str, str]) -> Any:
        with archive.open(entry["file"]) as file:
            return np.load(file, allow_pickle=False).view(jnp.dtype(entry["dtype"]))

    operands, results = (
        [[read(entry) for entry in device] for device in call[role]]
        for role in ("operands", "results")
    )
    if not 0 < len(operands) == len(results):
        raise ValueError("a call's operands and results are not those of the same devices")
    seconds = [float(each) for each in call["measured_seconds"]]
    return Call(
        str(call["kernel"]), archive.read(call["source"]).decode(), operands, results, seconds
    )
