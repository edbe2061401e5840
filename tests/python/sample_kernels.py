"""Small kernels for the tests of the front end, each with one thing to find, or nothing."""

import inspect
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

X = np.arange(8 * 128, dtype=np.float32).reshape(8, 128)
IN_SMEM = pl.BlockSpec(memory_space=pltpu.SMEM)


def like(x):
    return jax.ShapeDtypeStruct(x.shape, x.dtype)


def line_of(marker, file=__file__):
    """The number of the line that ends in `# marker`."""
    lines = Path(file).read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# {marker}"))
    return number


def line_here():
    return inspect.stack()[1].lineno


def double(x, **settings):
    def doubler(x_ref, o_ref):
        o_ref[...] = x_ref[...] * 2

    return pl.pallas_call(doubler, like(x), **settings)(x)


def clear_row(x, row):
    """An `out-of-bounds` error unless the row exists."""

    def row_clearer(row_ref, x_ref, o_ref):
        o_ref[...] = x_ref[...]
        o_ref[pl.ds(row_ref[0], 1), :] = jnp.zeros((1, 128), x.dtype)  # stray store

    call = pl.pallas_call(row_clearer, like(x), in_specs=[IN_SMEM, pl.BlockSpec()])
    return call(jnp.asarray(row, jnp.int32).reshape(1), x)  # call of row_clearer


def drop_an_error(x):
    """Launches an `out-of-bounds` error in the background, and reads nothing."""

    @jax.jit
    def late(x):
        return clear_row(jax.lax.fori_loop(0, 2000, lambda _, y: jnp.sin(y) * 2 + 1, x), 8)

    late(x)


def half_written(x):
    """An `uninitialized` warning."""

    def half_writer(x_ref, o_ref, scratch):
        scratch[:4] = x_ref[:4]
        o_ref[...] = scratch[...]

    return pl.pallas_call(half_writer, like(x), scratch_shapes=[pltpu.VMEM(x.shape, x.dtype)])(x)


def refused(x, **settings):
    """JAX's TPU lowering has no rule for lgamma."""

    def log_gamma(x_ref, o_ref):
        o_ref[...] = jax.lax.lgamma(x_ref[...])  # refused op

    return pl.pallas_call(log_gamma, like(x), **settings)(x)


def unsupported(x):
    """Valid Mosaic that Smalti has no reason ever to run: an op of a dialect that TPUs lack."""
    from jax._src.lib.mlir import ir
    from jax._src.pallas.mosaic import lowering
    from jax.extend.core import Primitive

    strange_p = Primitive("strange")
    strange_p.def_abstract_eval(lambda x: x)

    @lowering.register_lowering_rule(strange_p)
    def _(ctx, value):
        value.context.allow_unregistered_dialects = True
        return ir.Operation.create("elsewhere.strange", [value.type], [value]).result

    def stranger(x_ref, o_ref):
        o_ref[...] = strange_p.bind(x_ref[...])  # unsupported op

    return pl.pallas_call(stranger, like(x))(x)


def endless(x):
    """Prints a line, and then loops for ever."""

    def spinner(x_ref, o_ref):
        pl.debug_print("spinning")
        o_ref[...] = x_ref[...]

        def step(count):
            o_ref[...] += 1.0
            return count ^ 1

        jax.lax.while_loop(lambda count: count < 2, step, 0)

    return pl.pallas_call(spinner, like(x))(x)
