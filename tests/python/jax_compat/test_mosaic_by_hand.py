"""Mosaic that is written op by op: ops that JAX does not emit, and layouts with no tiles."""

import itertools
import json
import string

import jax
import numpy as np
import pytest
from jax.experimental import mosaic as tpu_mosaic

import smalti
from kernel_support import BF16, assert_same, like, ramp, sample
from smalti._jax_compat import mosaic
from smalti._jax_compat.stablehlo import ir

newest = pytest.mark.skipif(jax.__version_info__ < (0, 12, 2), reason="needs JAX 0.12.2")
NAMES = {"float32": "f32", "int32": "i32", "bfloat16": "bf16"}
VMEM, HBM = "#tpu.memory_space<vmem>", "#tpu.memory_space<hbm>"
SUBCORE = """attributes {tpu.core_type = #tpu.core_type<sc_vector_subcore>,
    dimension_semantics = [#tpu.dimension_semantics<core_parallel>],
    iteration_bounds = array<i64: 1>}"""


def spelled(array):
    return "x".join([*map(str, array.shape), NAMES[np.dtype(array.dtype).name]])


def run(text, out, *arrays):
    with mosaic._mosaic_context(), ir.Location.unknown():
        module = ir.Module.parse(text)
    return jax.device_get(jax.jit(tpu_mosaic.as_tpu_kernel(module, jax.typeof(out)))(*arrays))


def apply(op, attributes, out, *arrays):
    """One op, on whole arrays."""
    types = [spelled(each) for each in (*arrays, out)]
    refs = [f"memref<{each}, {VMEM}>" for each in types]
    at = [", ".join(["%c0"] * each.ndim) for each in (*arrays, out)]
    count = len(arrays)
    loads = [
        f"%v{i} = vector.load %r{i}[{at[i]}] : {refs[i]}, vector<{types[i]}>" for i in range(count)
    ]
    text = f"""func.func @main({", ".join(f"%r{i}: {ref}" for i, ref in enumerate(refs))}) {{
      %c0 = arith.constant 0 : index
      {" ".join(loads)}
      %y = "{op}"({", ".join(f"%v{i}" for i in range(count))}) {{{attributes}}}
          : ({", ".join(f"vector<{each}>" for each in types[:-1])}) -> vector<{types[-1]}>
      vector.store %y, %r{count}[{at[-1]}] : {refs[-1]}, vector<{types[-1]}>
      return
    }}"""
    return run(text, out, *arrays)


@newest
@pytest.mark.parametrize("axes", [(0,), (2,), (0, 1), (0, 1, 2)])
@pytest.mark.parametrize(
    ("kind", "dtype", "model"),
    [("sum", "f4", np.sum), ("maxf", "f4", np.max), ("minf", "f4", np.min),
     ("sum", "i4", np.sum), ("maxsi", "i4", np.max), ("minsi", "i4", np.min)],
)  # fmt: skip
def test_a_reduction_keeps_its_axes(kind, dtype, model, axes):
    x = (
        np.random.default_rng(0)
        .integers(-90, -9 if "max" in kind else 90, (3, 8, 128))
        .astype(dtype)
    )
    want = model(x, axes, keepdims=True).astype(dtype)
    attributes = (
        f"kind = #tpu.reduction_kind<{kind}>, dimensions = array<i64: {str(list(axes))[1:-1]}>"
    )
    assert_same(apply("tpu.reduce", attributes, want, x), want)


@newest
@pytest.mark.parametrize(
    ("op", "mode", "given", "model"),
    [
        ("fptosi", "towards_zero", "f4", lambda x: x.astype("i4")),
        ("fptosi", "to_nearest_even", "f4", lambda x: np.rint(x).astype("i4")),
        ("sitofp", "to_nearest_even", "i4", lambda x: x.astype("f4")),
        ("truncf", "to_nearest_even", "f4", lambda x: x.astype(BF16)),
        ("extf", None, BF16, lambda x: x.astype("f4")),
    ],
)
def test_a_conversion_rounds_as_it_says(op, mode, given, model):
    x = (ramp(8, 128) * 1.25 - 300).astype(given)
    attributes = f"rounding_mode = #tpu.rounding_mode<{mode}>" if mode else ""
    assert_same(apply(f"tpu.{op}", attributes, model(x), x), model(x))


@newest
def test_a_rounding_that_smalti_lacks_is_refused_by_name():
    x = ramp(8, 128)
    with pytest.raises(
        jax.errors.JaxRuntimeError, match=r"`rounding_mode`.*towards_zero.*tpu\.truncf"
    ):
        apply("tpu.truncf", "rounding_mode = #tpu.rounding_mode<towards_zero>", x.astype(BF16), x)


@newest
def test_each_sublane_is_filled_from_its_own_lane():
    x = ramp(8, 128)
    got = apply("tpu.broadcast_in_sublanes", "lane = 122 : i32", x, x)
    assert_same(got[:6], np.repeat(np.diagonal(x, 122)[:, None], 128, 1))
    (finding,) = smalti.findings()
    assert "256 of the array's 1024 elements are undefined" in str(finding)


@newest
@pytest.mark.parametrize(("first", "end"), [(3, 9), (9, 3)])
def test_masks_of_parts_of_words(first, end):
    ref = f"memref<8x128x4xi32, {VMEM}>"
    text = f"""func.func @main(%o: {ref}) {{
      %c0 = arith.constant 0 : index
      %wide = "tpu.trace"() ({{
        %halves = "tpu.create_subelement_mask"() {{from = {first} : i32, to = {end} : i32}}
            : () -> vector<8x128x2xi1>
        %quarters = "tpu.mask_cast"(%halves) : (vector<8x128x2xi1>) -> vector<8x128x4xi1>
        tpu.yield %quarters : vector<8x128x4xi1>
      }}) {{message = "masks", level = 1 : i32}} : () -> vector<8x128x4xi1>
      %y = arith.extui %wide : vector<8x128x4xi1> to vector<8x128x4xi32>
      vector.store %y, %o[%c0, %c0, %c0] : {ref}, vector<8x128x4xi32>
      return
    }}"""
    halves = np.isin(np.arange(16), range(3, 9)) == (first < end)
    want = np.broadcast_to(halves.repeat(2).reshape(8, 1, 4), (8, 128, 4)).astype("i4")
    assert_same(run(text, want), want)


@newest
@pytest.mark.parametrize(("end", "undefined"), [(10, 0), (11, 128)])
def test_parts_of_a_mask_that_merge_must_be_equal(end, undefined):
    ref = f"memref<8x128x2xi32, {VMEM}>"
    text = f"""func.func @main(%o: {ref}) {{
      %c0 = arith.constant 0 : index
      %quarters = "tpu.create_subelement_mask"() {{from = 2 : i32, to = {end} : i32}}
          : () -> vector<8x128x4xi1>
      %halves = "tpu.mask_cast"(%quarters) : (vector<8x128x4xi1>) -> vector<8x128x2xi1>
      %y = arith.extui %halves : vector<8x128x2xi1> to vector<8x128x2xi32>
      vector.store %y, %o[%c0, %c0, %c0] : {ref}, vector<8x128x2xi32>
      return
    }}"""
    halves = np.isin(np.arange(16), range(1, 5)).reshape(8, 1, 2)
    want = np.broadcast_to(halves, (8, 128, 2)).astype("i4")
    assert (run(text, want) != want).sum() <= undefined
    said = [f"{undefined} of the array's" in str(finding) for finding in smalti.findings()]
    assert said == [True] * bool(undefined)


@newest
def test_a_loop_may_carry_a_ref_that_never_changes():
    ref, vector = f"memref<8x128xf32, {VMEM}>", "vector<8x128xf32>"
    text = f"""func.func @main(%x: {ref}, %o: {ref}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %zeros = arith.constant dense<0.0> : {vector}
      %to, %sum, %from = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %o, %s = %zeros, %b = %x)
          -> ({ref}, {vector}, {ref}) {{
        %v = vector.load %b[%c0, %c0] : {ref}, {vector}
        %more = arith.addf %s, %v : {vector}
        scf.yield %a, %more, %b : {ref}, {vector}, {ref}
      }}
      vector.store %sum, %to[%c0, %c0] : {ref}, {vector}
      return
    }}"""
    x = ramp(8, 128)
    assert_same(run(text, x, x), 3 * x)
    with pytest.raises(jax.errors.JaxRuntimeError, match="cannot take or give a ref"):
        run(text.replace("yield %a, %more, %b", "yield %b, %more, %a"), x, x)


def convolve(x, w, strides, padding, spread, dilation, reverse, feature_groups, batch_groups):
    """Element by element, of [batch, features, y, x] and [output, input, y, x]."""
    batch, depth = len(x) // batch_groups, w.shape[1]
    sizes = [
        ((x.shape[2 + a] - 1) * spread[a] + sum(padding[a]) - (w.shape[2 + a] - 1) * dilation[a])
        // strides[a]
        + 1
        for a in range(2)
    ]
    out = np.zeros((batch, len(w), *sizes), np.float32)
    for (n, o, *at), tap in itertools.product(np.ndindex(out.shape), np.ndindex(w.shape[2:])):
        places = [
            divmod(at[a] * strides[a] + tap[a] * dilation[a] - padding[a][0], spread[a])
            for a in range(2)
        ]
        if all(
            not gap and 0 <= i < size for (i, gap), size in zip(places, x.shape[2:], strict=True)
        ):
            group = o * feature_groups * batch_groups // len(w)
            row, first = n + group % batch_groups * batch, group % feature_groups * depth
            ty, tx = (w.shape[2 + a] - 1 - tap[a] if reverse[a] else tap[a] for a in range(2))
            out[n, o, *at] += (
                x[row, first : first + depth, places[0][0], places[1][0]] @ w[o, :, ty, tx]
            )
    return out


@newest
@pytest.mark.parametrize("seed", range(8))
def test_a_convolution(seed):
    rng = np.random.default_rng(seed)
    strides, spread, dilation, window = rng.integers(1, [[4], [3], [3], [4]], (4, 2)).tolist()
    padding, reverse = rng.integers(-1, 3, (2, 2)).tolist(), (rng.random(2) < 0.5).tolist()
    feature_groups, batch_groups = [(1, 1), (2, 1), (1, 2)][seed % 3]
    x = rng.integers(-4, 5, (2, 3 * feature_groups, 7, 8)).astype("f4")
    w = rng.integers(-4, 5, (4, 3, *window)).astype("f4")
    want = convolve(x, w, strides, padding, spread, dilation, reverse, feature_groups, batch_groups)
    start = rng.integers(-4, 5, want.shape).astype("f4")
    lists = {"window_strides": strides, "padding": padding[0] + padding[1]}
    lists |= {"lhs_dilation": spread, "rhs_dilation": dilation}
    attributes = [f"{key} = array<i64: {str(value)[1:-1]}>" for key, value in lists.items()]
    attributes += [
        f"window_reversal = array<i1: {json.dumps(reverse)[1:-1]}>",
        f"feature_group_count = {feature_groups}, batch_group_count = {batch_groups}",
        "dimension_numbers = #tpu.conv_dimension_numbers<0, 1, [2, 3], 1, 0, [2, 3], 0, 1, [2, 3]>",
    ]
    assert_same(apply("tpu.conv", ", ".join(attributes), want, x, w, start), want + start)


def on_subcore(arguments, body):
    def copy(source, target, source_type, target_type):
        types = f"{source_type}, {target_type}, !sem"
        return f"""
          "tpu.enqueue_dma"({source}, {target}, %sem) {{operandSegmentSizes = array<i32: 1, 0, 1, 1, 0, 0, 0>}} : ({types}) -> ()
          "tpu.wait_dma2"(%sem, {source}, {target}) {{operandSegmentSizes = array<i32: 1, 1, 1, 0, 0>}} : (!sem, {source_type}, {target_type}) -> ()"""  # noqa: E501

    return f"""!sem = memref<!tpu.dma_semaphore, #tpu.memory_space<semaphore_mem>>
    func.func @main(%core: i32, {arguments}) {SUBCORE} {{
      %c0 = arith.constant 0 : index
      %sem = tpu.sem_alloc : !sem
      {body(copy)}
      return
    }}"""


@newest
def test_each_lane_of_an_indexed_add_sees_those_before_it():
    far, near, vector = f"memref<8xi32, {HBM}>", f"memref<8xi32, {VMEM}>", "vector<8xi32>"
    text = on_subcore(
        f"%x: {far}, %o: {far}",
        lambda copy: (
            f"""
        %held = memref.alloca() : {near}
        {copy("%x", "%held", far, near)}
        %at = arith.constant dense<[3, 3, 0, 3, 7, 0, 1, 3]> : {vector}
        %by = arith.constant dense<[1, 2, 3, 4, 5, 6, 7, 8]> : {vector}
        %before = "tpu.vector_load_store_idx_add"(%by, %held, %at)
            {{operandSegmentSizes = array<i32: 1, 1, 1, 0>}}
            : ({vector}, {near}, {vector}) -> {vector}
        %after = vector.load %held[%c0] : {near}, {vector}
        %both = arith.muli %before, %after : {vector}
        vector.store %both, %held[%c0] : {near}, {vector}
        {copy("%held", "%o", near, far)}"""
        ),
    )
    x = ramp(8, dtype=np.int32) * 100
    before, after = [300, 301, 0, 303, 700, 3, 100, 307], [9, 107, 200, 315, 400, 500, 600, 705]
    assert_same(run(text, x, x), np.multiply(before, after, dtype=np.int32))


def in_tile_order(x):
    packing = 4 // x.dtype.itemsize
    rows, columns = x.shape
    order = [
        x[top + row + part, left + column]
        for top, left in itertools.product(range(0, rows, 8), range(0, columns, 128))
        for row, column, part in itertools.product(range(0, 8, packing), range(128), range(packing))
    ]
    return np.array(order, x.dtype)


def untiled(name, source, shape, element, space):
    strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    sizes = "".join(f"{size}x" for size in shape)
    result = f"memref<{sizes}{element}, #tpu.tiled<,{strides}>, {space}>"
    cast = f"%{name}_view = memref.reinterpret_cast %{name} to offset: [0], sizes: {list(shape)}, strides: {strides}"  # noqa: E501
    return f"{cast} : {source} to {result}", result


@newest
@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_an_array_is_reinterpreted_in_the_order_of_its_tiles(dtype):
    x = sample((16, 256), dtype)
    out = like((32, 128), dtype)
    element, (far, result) = NAMES[x.dtype.name], (f"memref<{spelled(a)}, {HBM}>" for a in (x, out))
    near = f"memref<4096x{element}, {VMEM}>"
    casts = [("x", far, HBM), ("o", result, HBM), ("held", near, VMEM)]
    lines, (hbm, _, vmem) = zip(
        *(untiled(n, t, (4096,), element, s) for n, t, s in casts), strict=True
    )
    text = on_subcore(
        f"%x: {far}, %o: {result}",
        lambda copy: (
            f"""%held = memref.alloca() : {near} {" ".join(lines)}
        {copy("%x_view", "%held_view", hbm, vmem)} {copy("%held_view", "%o_view", vmem, hbm)}"""
        ),
    )
    assert_same(in_tile_order(run(text, out, x)), in_tile_order(x))
    assert not smalti.findings()


@pytest.mark.every_jax
@pytest.mark.skipif(jax.__version_info__ >= (0, 11, 1), reason="later Mosaic has no such vectors")
def test_a_register_of_an_untiled_ref_has_a_row_for_each_half_of_a_word():
    x = sample((8, 128), BF16)
    far, near = (f"memref<8x128xbf16, {space}>" for space in (HBM, VMEM))
    (source, hbm), (target, _) = (untiled(name, far, (4, 256), "bf16", HBM) for name in "xo")
    stage, vmem = untiled("held", near, (4, 256), "bf16", VMEM)
    ops = string.Template("""
        %c1 = arith.constant 1 : index
        %pair = "tpu.load"(%held_view, %c1, %c0) {$all} : ($ref, index, index) -> $pair
        %low = "tpu.unpack_subelements"(%pair) {index = 0 : i32, $format} : ($pair) -> $wide
        %high = "tpu.unpack_subelements"(%pair) {index = 1 : i32, $format} : ($pair) -> $wide
        %one = vector.extract %high[%c1] : f32 from $wide
        %spread = vector.broadcast %one : f32 to $wide
        %new = "tpu.pack_subelements"(%spread, %low) {positions = array<i32: 0, 1>, $format}
            : ($wide, $wide) -> $pair
        "tpu.store"(%new, %held_view, %c1, %c0)
            {$all, operandSegmentSizes = array<i32: 1, 1, 2, 0>}
            : ($pair, $ref, index, index) -> ()""").substitute(
        ref=vmem, pair="vector<2x8xbf16>", wide="vector<8xf32>",
        all=f"sublane_mask = array<i1: {', '.join(['true'] * 8)}>",
        format="pack_format = #tpu.pack_format<interleaved>",
    )  # fmt: skip
    text = on_subcore(
        f"%x: {far}, %o: {far}",
        lambda copy: (
            f"""%held = memref.alloca() : {near} {source} {target} {stage}
        {copy("%x_view", "%held_view", hbm, vmem)} {ops}
        {copy("%held_view", "%o_view", vmem, hbm)}"""
        ),
    )
    want = x.copy()
    want[2, :8], want[3, :8] = x[3, 1], x[2, :8]
    assert_same(run(text, x, x), want)


@newest
def test_an_array_that_is_also_used_in_rows_is_not_reinterpreted():
    far, near = (f"memref<8x256xf32, {space}>" for space in (HBM, VMEM))
    (source, hbm), (stage, vmem) = (
        untiled("x", far, (2048,), "f32", HBM),
        untiled("held", near, (2048,), "f32", VMEM),
    )
    text = on_subcore(
        f"%x: {far}, %o: {far}",
        lambda copy: (
            f"""%held = memref.alloca() : {near} {source} {stage}
        {copy("%x_view", "%held_view", hbm, vmem)} {copy("%held", "%o", near, far)}"""
        ),
    )
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"unsupported.*in no other way"):
        run(text, ramp(8, 256), ramp(8, 256))
