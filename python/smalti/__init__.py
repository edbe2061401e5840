"""Runs and checks Pallas TPU kernels on a CPU."""

import importlib
from typing import TYPE_CHECKING

from smalti._api import assert_matches, enable, findings, load, options, predict, tune
from smalti._report.report import Finding, Location
from smalti._results import Candidate, Prediction, Tuning

__all__ = [
    "Candidate",
    "Finding",
    "Location",
    "Prediction",
    "Tuning",
    "assert_matches",
    "enable",
    "findings",
    "load",
    "options",
    "predict",
    "tune",
]

if TYPE_CHECKING:
    from smalti import torch as torch
else:

    def __getattr__(name: str) -> object:
        if name == "torch":  # PyTorch is optional, and slow to import.
            return importlib.import_module("smalti.torch")
        raise AttributeError(f"module 'smalti' has no attribute {name!r}")
