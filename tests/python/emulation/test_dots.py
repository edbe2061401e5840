"""Plain JAX dots beside a kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from jax.experimental import pallas as pl
from numpy.testing import assert_allclose, assert_array_equal

import smalti
from smalti._emulation.xla_ops import dots

rng = np.random.default_rng(0)
A = rng.uniform(0.5, 1, (16, 384)).astype(np.float32)
B = rng.uniform(0.5, 1, (384, 128)).astype(np.float32)


def rounded(x):
    return x.astype(jnp.bfloat16).astype(np.float64)


def assert_rounded(result, a=A, b=B):
    assert_allclose(result, rounded(a) @ rounded(b), rtol=2e-6)


def assert_unrounded(result, a=A, b=B):
    assert_allclose(result, a.astype(np.float64) @ b, rtol=2e-6)


@pytest.mark.every_jax
@pytest.mark.parametrize("precision", [None, "highest"])
def test_a_kernel_and_its_reference_agree_bit_for_bit(precision):
    def multiply(a_ref, b_ref, o_ref):
        o_ref[...] = jnp.dot(a_ref[...], b_ref[...], precision=precision)

    result = pl.pallas_call(multiply, jax.ShapeDtypeStruct((16, 128), np.float32))(A, B)
    assert_array_equal(result, jnp.dot(A, B, precision=precision))


@pytest.mark.every_jax
def test_a_ragged_dot_sums_as_each_groups_own_dot():
    weights = np.stack([B, B[::-1], -B])
    want = [jnp.dot(rows, weights[i]) for i, rows in enumerate(np.split(A, [5, 5]))]
    assert_array_equal(lax.ragged_dot(A, weights, np.array([5, 0, 11], np.int32)), np.concat(want))


@pytest.mark.every_jax
def test_numerics_change_for_a_function_already_jitted():
    dot = jax.jit(jnp.dot)
    assert_rounded(dot(A, B))
    with smalti.options(numerics="exact"):
        assert_unrounded(dot(A, B))
    assert_rounded(dot(A, B))


@pytest.mark.parametrize(
    ("precision", "check"),
    [
        ("default", assert_rounded),
        ("DEFAULT", assert_rounded),
        ("BF16_BF16_F32", assert_rounded),
        ("highest", assert_unrounded),
        (("default", "highest"), assert_unrounded),
        ("F32_F32_F32", assert_unrounded),
        ("BF16_BF16_F32_X6", assert_unrounded),
    ],
)
def test_precision(precision, check):
    check(jnp.dot(A, B, precision=precision))


@pytest.mark.parametrize("precision", ["high", "BF16_BF16_F32_X3"])
def test_three_passes_drop_the_product_of_the_low_parts(precision):
    a = np.diag(np.full(2, 1 + 2.0**-9, np.float32))
    assert jnp.dot(a, a, precision=precision)[0, 0] == 1 + 2.0**-8
    assert jnp.dot(a, a, precision="highest")[0, 0] == 1 + 2.0**-8 + 2.0**-18


def test_default_matmul_precision():
    with jax.default_matmul_precision("float32"):
        assert_unrounded(jnp.dot(A, B))


def test_an_algorithm_that_we_lack_is_left_to_xla():
    a, identity = np.full((2, 2), 257, np.float16), np.eye(2, dtype=np.float16)
    assert lax.dot(a, identity)[0, 0] == 256
    assert lax.dot(a, identity, precision=lax.DotAlgorithmPreset.F16_F16_F16)[0, 0] == 257


def test_vectors_are_not_rounded_before_7x(emulate):
    for a, b in [(A[:1], B), (A, B[:, 0]), (A[:, :1], B[:1])]:
        assert_unrounded(jnp.dot(a, b), a, b)
    with emulate("7x"):
        assert_rounded(jnp.dot(A[:1], B), A[:1], B)
        assert_unrounded(jnp.dot(A[:, :1], B[:1]), A[:, :1], B[:1])


def test_the_result_type_is_respected():
    a, b = A.astype(jnp.bfloat16), B.astype(jnp.bfloat16)
    sums = jnp.dot(a, b, preferred_element_type=np.float32)
    assert_rounded(sums)
    assert_array_equal(jnp.dot(a, b), sums.astype(jnp.bfloat16), strict=True)


@pytest.mark.parametrize("dtype", [np.int32, np.float64, np.complex64])
def test_other_types_are_left_alone(dtype):
    a = (np.arange(16).reshape(4, 4) + 1001).astype(dtype)
    with jax.enable_x64(True):
        assert_array_equal(jnp.dot(a, a), a @ a)


@pytest.mark.parametrize("dtype", [jnp.int4, np.int8, np.uint8, np.int32])
def test_floats_are_rounded_beside_integers(dtype):
    x, eye = np.full((8, 8), 1 + 2**-10, np.float32), np.eye(8).astype(dtype)
    for operands in ((x, eye), (eye, x)):
        assert_array_equal(lax.dot(*operands, preferred_element_type=np.float32), 1)
        assert_array_equal(
            lax.dot(*operands, precision="highest", preferred_element_type=np.float32), x
        )


def test_an_empty_contraction_gives_zeros():
    assert_array_equal(jnp.dot(A[:, :0], B[:0]), np.zeros((16, 128)))


@given(st.data())
def test_any_arrangement_of_axes(data):
    sizes = {axis: data.draw(st.integers(2, 4)) for axis in "abklmn"}
    lhs, rhs, out = ("".join(data.draw(st.permutations(s))) for s in ("abklm", "abkln", "abmn"))
    a, b = (rng.uniform(0.5, 1, [sizes[x] for x in s]).astype(np.float32) for s in (lhs, rhs))
    formula = f"{lhs},{rhs}->{out}"
    expected = np.einsum(formula, rounded(a), rounded(b))
    assert_allclose(jnp.einsum(formula, a, b), expected, rtol=2e-6)


@pytest.mark.every_jax
@pytest.mark.parametrize("axis_type", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_a_sharded_dot_rounds_and_stays_partitioned(axis_type):
    mesh = jax.make_mesh((4,), ("i",), (axis_type,))
    a = jax.device_put(A, jax.NamedSharding(mesh, jax.P("i")))
    compiled = jax.jit(jnp.dot).lower(a, B).compile()
    assert "all-gather" not in compiled.as_text()
    assert_rounded(compiled(a, B))


@pytest.mark.every_jax
def test_within_shard_map_a_dot_sums_as_on_one_device():
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("i",))
    sharded = jax.shard_map(
        jnp.dot, mesh=mesh, in_specs=(jax.P("i"), jax.P()), out_specs=jax.P("i")
    )
    assert_array_equal(jax.jit(sharded)(A, B), jnp.dot(A, B))


def test_an_exported_dot_needs_no_smalti():
    exported = jax.export.export(jax.jit(jnp.dot))(A, B)
    assert "@smalti" not in exported.mlir_module()
    assert_rounded(exported.call(A, B))


@pytest.mark.parametrize("changes", [{"lhs_contracting": [2]}, {"rhs_contracting": [1]}])
def test_the_handler_refuses_axes_that_do_not_fit(changes):
    axes = {"lhs_batch": [], "rhs_batch": [], "lhs_contracting": [1], "rhs_contracting": [0]}
    axes = {name: np.array(value, np.int64) for name, value in (axes | changes).items()}
    call = jax.ffi.ffi_call("smalti_dot", jax.ShapeDtypeStruct((16, 128), np.float32))
    with pytest.raises(jax.errors.JaxRuntimeError, match="do not agree"):
        call(A, B, precision="f32", threads=1, device_count=1, **axes).block_until_ready()


@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize(
    ("lhs", "rhs", "out"),
    [
        ("xd", "abcdefghijklmnop", "xabcefghijklmnop"),
        ("abcdefghijklmnop", "xmd", "abcefghijklnopx"),
        ("abcdefghijklmn", "nmlkjihgfedcba", ""),
        ("abcdefghijklmn", "nxlkjihgfedcba", "abcdefghijklnmx"),
        ("abcdefghijklm", "xmcyaz", "cabdefghijklxyz"),
        ("abcdefghx", "ijkxlmnop", "abcdefghijklmnop"),
    ],
)
def test_any_number_of_axes(lhs, rhs, out, dtype):
    a, b = (rng.integers(-4, 5, [3 if n in "dx" else 2 for n in axes]) for axes in (lhs, rhs))
    batch = [name for name in out if name in lhs and name in rhs]
    summed = [name for name in rhs if name not in out]
    numbers = [[[axes.index(n) for n in names] for axes in (lhs, rhs)] for names in (summed, batch)]
    got = lax.dot_general(a.astype(dtype), b.astype(dtype), numbers, None, np.float32)
    assert_array_equal(got, np.einsum(f"{lhs},{rhs}->{out}", a, b))


def test_the_handler_refuses_more_axes_than_it_can_hold():
    x, none = np.ones((1,) * 40, np.float32), np.zeros(0, np.int64)
    axes = dict.fromkeys(["lhs_batch", "rhs_batch", "lhs_contracting", "rhs_contracting"], none)
    call = jax.ffi.ffi_call(dots.TARGET, jax.ShapeDtypeStruct((), np.float32))
    with pytest.raises(jax.errors.JaxRuntimeError, match="too many axes"):
        call(x, x, **axes, precision="f32", threads=1, device_count=1).block_until_ready()


def test_a_function_of_many_axes():
    x = rng.uniform(-1, 1, (2,) * 16).astype(np.float32)
    assert_allclose(jnp.exp(x), np.exp(x), rtol=1e-6)
