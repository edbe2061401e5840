"""Shorthands for kernels on a SparseCore."""

import jax
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas import tpu_sc as plsc

LANES, SUBCORES = 8, 16  # Of v6e.


def vector_mesh(cores=1, subcores=SUBCORES):
    return plsc.VectorSubcoreMesh(
        core_axis_name="core", subcore_axis_name="subcore", num_cores=cores, num_subcores=subcores
    )


def subcore():
    return lax.axis_index("subcore")


def on_subcores(kernel, out, *scratch, cores=1, subcores=SUBCORES, layout_passes=False):
    return pl.kernel(
        kernel,
        out_type=out,
        mesh=vector_mesh(cores, subcores),
        scratch_types=scratch,
        compiler_params=pltpu.CompilerParams(
            needs_layout_passes=layout_passes, use_tc_tiling_on_sc=False
        ),
    )


def with_copies(body, outs, *arrays, **settings):
    """Runs `body` on one subcore, with its own copies of the arrays and then of the results."""
    count = len(arrays)

    def kernel(*refs):
        far, near = refs[: len(refs) // 2], refs[len(refs) // 2 :]
        pltpu.sync_copy(far[:count], near[:count])
        body(*near)
        pltpu.sync_copy(near[count:], far[count:])

    scratch = [pltpu.VMEM(array.shape, array.dtype) for array in (*arrays, *outs)]
    outs = [jax.ShapeDtypeStruct(out.shape, out.dtype) for out in outs]
    return on_subcores(kernel, outs, *scratch, subcores=1, **settings)(*arrays)


def in_subcore(function, outs, *arrays):
    """Applies a function of whole registers."""

    def body(*refs):
        results = function(*(ref[...] for ref in refs[: len(arrays)]))
        for ref, result in zip(refs[len(arrays) :], results, strict=True):
            ref[...] = result.astype(ref.dtype)

    return with_copies(body, outs, *arrays)
