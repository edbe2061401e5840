"""Pallas TPU kernels for PyTorch."""

from smalti.torch._wrap import wrap

__all__ = ["wrap"]
