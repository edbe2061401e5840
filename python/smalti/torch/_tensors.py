"""Moves data between PyTorch's CPU tensors and JAX's arrays, bit for bit."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch


def jax_dtype(dtype: torch.dtype) -> Any:
    try:
        return jnp.dtype(str(dtype).removeprefix("torch."))
    except TypeError:
        raise TypeError(f"JAX has no type for {dtype}") from None


def torch_dtype(dtype: Any) -> torch.dtype:
    # PyTorch names int4 and its like, but cannot compute with them.
    is_packed = jax.dtypes.itemsize_bits(dtype) < 8 and dtype != jnp.bool_
    if is_packed or not isinstance(found := getattr(torch, str(dtype), None), torch.dtype):
        raise TypeError(f"PyTorch has no tensors of {dtype}")
    return found


def _bytes_of(tensor: torch.Tensor) -> Any:
    """NumPy and DLPack lack some of the narrow floats, so data crosses as bytes."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy()


def to_numpy(tensor: torch.Tensor) -> Any:
    """May share the tensor's memory."""
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return _bytes_of(dense).view(jax_dtype(tensor.dtype)).reshape(tuple(tensor.shape))


def to_torch(array: Any) -> torch.Tensor:
    """Copies, as PyTorch writes to tensors and JAX may keep the array. Raises a kernel's error."""
    data = np.ascontiguousarray(array).reshape(-1)
    tensor = torch.empty(array.shape, dtype=torch_dtype(array.dtype), device="cpu")
    _bytes_of(tensor)[:] = data.view(np.uint8)
    return tensor
