"""What a process shares with those that it starts, such as the hosts of --hosts."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

from smalti import _native

PARENT_VARIABLE = "SMALTI_PARENT"  # smalti-children.pth has it too.
DEFAULT_TIMEOUT = 300  # As JAX's own, for the start and the end of a job.


@dataclasses.dataclass(frozen=True)
class HostConfig:
    """What the launcher tells one host."""

    host: int
    hosts: int
    coordinator: str
    folder: str

    @property
    def report(self) -> Path:
        return Path(self.folder, f"{self.host}.json")

    @property
    def _marker(self) -> Path:
        return Path(self.folder, f"{self.host}.joining")

    def mark_joining(self) -> None:
        """Tells the launcher that this host has begun `jax.distributed.initialize`."""
        self._marker.touch()

    def is_joining(self) -> bool:
        return self._marker.exists()


_host_config: HostConfig | None = None


def set_host_config(text: str) -> None:
    global _host_config
    _host_config = HostConfig(**json.loads(text))


def host_config() -> HostConfig | None:
    """None unless the launcher has started this process."""
    return _host_config


def name_hosts(hosts: Sequence[int]) -> str:
    return f"host{'s' * (len(hosts) > 1)} {', '.join(map(str, hosts))}"


def timeout_finding(hosts: Sequence[int], seconds: float, at: str) -> _native.Finding:
    message = f"{name_hosts(hosts)} did not {at} within {seconds:g} s"
    help_text = (
        "run the same program under Smalti on every host; if one is only slow, raise --timeout"
    )
    return _native.make_finding("timeout", True, "", message, [], help_text)
