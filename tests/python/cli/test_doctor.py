"""`smalti doctor`, on machines that are folders."""

import socket

import jax
import pytest

from smalti import _cli
from smalti._base.hardware import Machine
from smalti._cli import doctor
from smalti._libtpu import tpu_compiler


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Two v6e chips, and a disk from the same vendor."""
    monkeypatch.setattr(tpu_compiler, "libtpu_version", lambda: "1.0")
    (tmp_path / "dev/vfio").mkdir(parents=True)
    for group, device in enumerate(["0x006f", "0x006f", "0x001f"]):
        folder = tmp_path / f"sys/bus/pci/devices/0000:00:0{group}.0"
        folder.mkdir(parents=True)
        (folder / "vendor").write_text("0x1ae0\n")
        (folder / "device").write_text(f"{device}\n")
        (folder / "iommu_group").symlink_to(tmp_path / f"sys/kernel/iommu_groups/{group}")
        (tmp_path / f"dev/vfio/{group}").touch()
    return Machine(tmp_path)


def start_process(machine, pid, opens):
    folder = machine.root / f"proc/{pid}/fd"
    folder.mkdir(parents=True)
    (folder / "3").symlink_to(machine.root / opens)
    (folder.parent / "cmdline").write_bytes(b"python\0train.py\0")


def said(machine, **environment):
    return {
        item.subject: (item.state, item.remedy) for item in doctor.examine(machine, environment)
    }


def test_chips_that_share_a_pci_id_are_all_named(machine):
    (machine.root / "sys/bus/pci/devices/0000:00:01.0/device").write_text("0x0027\n")
    assert machine.chips() == ["v6e", "v2 or v3"]


def test_a_free_tpu(machine):
    start_process(machine, 7, "dev/vfio/2")
    items = said(machine, JAX_PLATFORMS="tpu,cpu")
    assert items["real TPU"] == ("2 v6e chips", "")
    assert items["plain JAX"] == ("would use the TPU", "")
    assert items["held by"][0].startswith("no process")


def test_a_tpu_that_is_held(machine):
    start_process(machine, 42, "dev/vfio/1")
    items = said(machine)
    assert items["held by"][0] == "process 42, python train.py"
    assert items["plain JAX"] == (
        "would fail to start: process 42 holds the TPU",
        "end that process, or wait for it",
    )


def test_why_jax_would_fall_back(machine, monkeypatch):
    assert said(machine, JAX_PLATFORMS="cpu")["plain JAX"] == (
        "would fall back to the CPU: JAX_PLATFORMS is 'cpu'",
        "unset JAX_PLATFORMS",
    )
    monkeypatch.setattr(tpu_compiler, "libtpu_version", lambda: None)
    state, remedy = said(machine)["plain JAX"]
    assert state == "would fall back to the CPU: libtpu is not installed"
    assert "jax[tpu]" in remedy


def test_a_machine_with_no_tpu(tmp_path):
    assert "would fall back to the CPU" in said(Machine(tmp_path))["plain JAX"][0]
    assert "would fail to start" in said(Machine(tmp_path), JAX_PLATFORMS="tpu")["plain JAX"][0]


def test_the_command_opens_no_socket(capsys, monkeypatch):
    monkeypatch.setattr(socket, "socket", lambda *_: pytest.fail("it made a socket"))
    assert _cli.main(["doctor"]) == 0
    assert jax.__version__ in capsys.readouterr().out


@pytest.mark.parametrize(
    ("release", "is_known"),
    [("0.10.1", False), ("0.10.2", True), ("0.11.2", True), ("0.12.0.1", True), ("1.0.0", False)],
)
def test_a_patch_release_of_jax_is_no_problem(machine, monkeypatch, release, is_known):
    monkeypatch.setattr(jax, "__version__", release)
    state, remedy = said(machine)["JAX"]
    assert (not remedy, "untested" not in state) == (is_known, is_known)
