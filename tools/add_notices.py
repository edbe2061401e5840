"""Adds the licence of everything that a repaired wheel holds: `add_notices.py WHEEL FOLDER`.

It takes them from the Debian, Homebrew and Python packages that the wheel was built with, so they
cannot fall behind.
"""

import importlib.metadata
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

# Linked statically or made of headers, so auditwheel does not see them.
DEBIAN_PACKAGES = [
    "cppzmq-dev",
    "libabsl-dev",
    "libcereal-dev",
    "libhwy-dev",
    "libmlir-22-dev",
    "llvm-22-dev",
]
HOMEBREW_PACKAGES = [
    "abseil",
    "cereal",
    "cppzmq",
    "highway",
    "libsodium",
    "llvm@22",
    "zeromq",
    "zstd",
]
PYTHON_PACKAGES = ["nanobind"]
COMMON = Path("/usr/share/common-licenses")
HEADING = """\
Smalti's binaries hold or come with the software below. The shared libraries beside them are
Debian's or Homebrew's, with only their names and search paths changed, and can be replaced.
`apt-get source PACKAGE=VERSION` gives the source of each Debian package.

They also hold XLA's FFI headers, copyright The OpenXLA Authors, under the Apache License 2.0.
"""


def package_of(library: Path) -> str:
    # auditwheel's own bill of materials misses the libraries in /lib.
    original = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name)
    owners = subprocess.check_output(["dpkg-query", "--search", f"*/{original}"], text=True)
    return owners.split(":")[0]


def debian_notices(unpacked: Path) -> Iterator[tuple[str, str]]:
    cited = {"Apache-2.0"}
    for name in sorted({*DEBIAN_PACKAGES, *map(package_of, unpacked.glob("smalti.libs/*"))}):
        query = ["dpkg-query", "--show", "--showformat=${Version}\n", name]
        version = subprocess.check_output(query, text=True).split()[0]
        text = Path("/usr/share/doc", name, "copyright").read_text(encoding="utf-8")
        cited.update(re.findall(rf"{COMMON}/([\w.-]*\w)", text))
        yield f"{name} {version}, from Debian", text
    for name in sorted(cited):
        yield str(COMMON / name), (COMMON / name).read_text(encoding="utf-8")


def homebrew_notices() -> Iterator[tuple[str, str]]:
    for name in HOMEBREW_PACKAGES:
        folder = Path(subprocess.check_output(["brew", "--prefix", name], text=True).strip())
        [first, *_] = sorted([*folder.glob("LICENSE*"), *folder.glob("COPYING*")])
        yield f"{name} {folder.resolve().name}, from Homebrew", first.read_text(encoding="utf-8")


def notices(unpacked: Path) -> Iterator[tuple[str, str]]:
    yield from homebrew_notices() if sys.platform == "darwin" else debian_notices(unpacked)
    for name in PYTHON_PACKAGES:
        package = importlib.metadata.distribution(name)
        file = next(file for file in package.files or () if file.name.startswith("LICENSE"))
        yield f"{name} {package.version}", file.read_text(encoding="utf-8")


def main(wheel: str, folder: str) -> None:
    tool = [sys.executable, "-m", "wheel"]
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([*tool, "unpack", "--dest", scratch, wheel], check=True)
        [metadata] = Path(scratch).glob("*/*.dist-info")
        parts = [f"{'=' * 100}\n{title}\n\n{text}" for title, text in notices(metadata.parent)]
        target = metadata / "licenses/THIRD_PARTY_NOTICES"
        target.write_text("\n".join([HEADING, *parts]), encoding="utf-8")
        subprocess.run([*tool, "pack", "--dest-dir", folder, metadata.parent], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
