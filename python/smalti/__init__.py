"""Runs and checks Pallas TPU kernels on a CPU."""

from smalti._api import enable, findings, load, options, predict, tune
from smalti._report import Finding, Location
from smalti._results import Candidate, Prediction, Tuning

__all__ = [
    "Candidate",
    "Finding",
    "Location",
    "Prediction",
    "Tuning",
    "enable",
    "findings",
    "load",
    "options",
    "predict",
    "tune",
]
