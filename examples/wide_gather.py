"""A kernel that JAX lowers and the TPU compiler refuses. Run it with `smalti compile`."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl


def pick(x_ref: Any, index_ref: Any, o_ref: Any) -> None:
    o_ref[...] = jnp.take_along_axis(x_ref[...], index_ref[...], axis=1)


x, index = jnp.ones((16, 1000)), jnp.zeros((16, 1), jnp.int32)
print(pl.pallas_call(pick, jax.ShapeDtypeStruct(index.shape, x.dtype))(x, index).sum())
