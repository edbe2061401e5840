"""A recording of kernel calls: a zip file of JSON, kernels in the dialect, and .npy arrays."""

import dataclasses
import json
import math
import os
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import IO, Any, Self

import jax.numpy as jnp
import numpy as np

from smalti._base import outputs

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
        """Replaces the file atomically."""
        if outputs.is_stream(path):
            with tempfile.TemporaryFile() as whole, path.open("ab") as stream:
                self._write_archive(whole)
                whole.seek(0)
                shutil.copyfileobj(whole, stream)
            return
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            self._write_archive(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _write_archive(self, file: Path | IO[bytes]) -> None:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            manifest = {
                "version": VERSION,
                "tpu": self.tpu,
                "emulated": self.is_emulated,
                "jax": self.jax_version,
                "calls": [_write_call(archive, str(i), c) for i, c in enumerate(self.calls)],
            }
            archive.writestr(_MANIFEST, json.dumps(manifest, indent=2) + "\n")

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises OSError, or ValueError for a file that is not a recording that this can read."""
        with path.open("rb") as file:
            try:
                return cls._read_archive(file)
            except Exception as error:  # zipfile and NumPy raise a dozen types for damaged data.
                cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
                raise ValueError(
                    f"cannot read {path} as a recording: {cause or 'it is damaged'}"
                ) from error

    @classmethod
    def _read_archive(cls, file: IO[bytes]) -> Self:
        with zipfile.ZipFile(file) as archive:
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["version"] != VERSION:
                raise ValueError(
                    f"it is of version {manifest['version']}, not {VERSION}; upgrade Smalti"
                )
            calls = [_read_call(archive, call) for call in manifest["calls"]]
        is_emulated = manifest["emulated"] is not False
        return cls(str(manifest["tpu"]), is_emulated, str(manifest["jax"]), calls)


def read_array(file: IO[bytes]) -> Any:
    """Reads a .npy file of numbers. Raises ValueError."""
    try:
        array = np.lib.format.read_array(file, allow_pickle=False)
    except ValueError:
        raise
    except Exception as error:  # NumPy evaluates the header as Python, and trusts its shape.
        raise ValueError(f"an array is damaged ({type(error).__name__}: {error})") from error
    if not _is_numeric(array.dtype):
        raise ValueError(f"an array's elements are {array.dtype}, not numbers")
    return array


def _is_numeric(dtype: Any) -> bool:
    return bool(dtype.kind != "m" and (dtype == np.bool_ or jnp.issubdtype(dtype, jnp.number)))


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
            bits, dtype = read_array(file), jnp.dtype(str(entry["dtype"]))
            # zipfile compares the checksum only at the file's end.
            if file.read(1) or not _is_numeric(dtype) or bits.dtype != f"<u{dtype.itemsize}":
                raise ValueError(f"{entry['file']} does not hold the bits of an array of {dtype}")
        return bits.view(dtype)

    operands, results = (
        [[read(entry) for entry in device] for device in call[role]]
        for role in ("operands", "results")
    )
    if not 0 < len(operands) == len(results):
        raise ValueError("a call's operands and results are not those of the same devices")
    seconds = [float(each) for each in call["measured_seconds"]]
    if not all(0 <= each < math.inf for each in seconds):
        raise ValueError(f"a call's measured times are {seconds}")
    return Call(
        str(call["kernel"]), archive.read(call["source"]).decode(), operands, results, seconds
    )
