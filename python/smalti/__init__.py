"""Runs and checks Pallas TPU kernels on a CPU."""

from smalti._api import enable, findings, load, options
from smalti._report import Finding, Location

__all__ = ["Finding", "Location", "enable", "findings", "load", "options"]
