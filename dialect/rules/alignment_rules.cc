// Views, loads, stores and blocks against the tiles of their refs.
#include <algorithm>
#include <numeric>

#include "dialect/dialect.h"
#include "dialect/effects.h"
#include "dialect/rules/names.h"
#include "dialect/rules/rule.h"
#include "dialect/rules/tiling.h"

using namespace mlir;

namespace smalti::rules {
namespace {

using enum Confidence;

// A view's or an access's place along one axis of its ref.
struct Extent {
  int64_t axis;
  Value offset;
  Congruence start;
  Value dynamicSize;
  Congruence size;
  bool isWhole;
};

Extent extentOf(SliceOp op, int64_t axis, const Context& context) {
  const ArrayRef<int64_t> shape = op.getType().getShape();
  Extent extent{.axis = axis,
                .offset = op.getOffsets()[axis],
                .start = context.integers.of(op.getOffsets()[axis]),
                .dynamicSize = {},
                .size = Congruence::exactly(shape[axis]),
                .isWhole = false};
  if (ShapedType::isDynamic(shape[axis])) {
    extent.dynamicSize =
        op.getDynamicSizes()[llvm::count_if(shape.take_front(axis), ShapedType::isDynamic)];
    extent.size = context.integers.of(extent.dynamicSize);
  }
  extent.isWhole = extent.size.constant() == op.getSource().getType().getShape()[axis];
  return extent;
}

enum class Part : uint8_t { kOffset, kSize };

struct Misalignment {
  Confidence confidence;
  Part part;
  Extent extent;
  int64_t tile;
};
using MaybeMisaligned = std::optional<Misalignment>;

// A size need only fill the tiles of 32-bit data.
int64_t sizeTile(int64_t tile) { return tile == kLanes ? tile : std::min<int64_t>(tile, 8); }

MaybeMisaligned against(int64_t tile, const Extent& extent, Confidence confidence) {
  if (!extent.start.isMultipleOf(tile))
    return Misalignment{confidence, Part::kOffset, extent, tile};
  if (extent.size.isMultipleOf(sizeTile(tile))) return std::nullopt;
  return Misalignment{confidence, Part::kSize, extent, sizeTile(tile)};
}

bool staysInOneTile(const Extent& rows, int64_t tile) {
  const int64_t step = std::gcd(rows.start.modulus, tile);
  return rows.size.constant() && rows.start.remainder % step + *rows.size.constant() <= step;
}

MaybeMisaligned misalignedRows(const Extent& rows, const Tiling& tiling, int64_t width) {
  if (rows.isWhole) return std::nullopt;
  MaybeMisaligned found = against(tiling.likelyRows, rows, kCertain);
  if (!found || against(tiling.packing, rows, kCertain)) return found;
  if (tiling.rows <= tiling.likelyRows) return std::nullopt;
  // The compiler can give such a slice a smaller tile. That has only been seen one tile wide.
  const bool isInOneTile = staysInOneTile(rows, tiling.likelyRows);
  const bool isOneTileWide = ShapedType::isStatic(width) && width <= kLanes;
  if (isInOneTile && isOneTileWide) return std::nullopt;
  if (isInOneTile || isOneTileWide || !against(tiling.leastRows, rows, kCertain))
    found->confidence = kProbable;
  return found;
}

MaybeMisaligned misalignmentOf(SliceOp op, const Context& context) {
  const RefType type = op.getType();
  if (type.holdsSemaphores() || type.getRank() == 0) return std::nullopt;
  const Tiling tiling = tilingOf(op.getSource(), context.chip);
  if (!tiling.isKnown) return std::nullopt;
  const int64_t last = type.getRank() - 1;
  const MaybeMisaligned inRows =
      last > 0 ? misalignedRows(extentOf(op, last - 1, context), tiling, type.getShape()[last])
               : std::nullopt;
  const Extent lanes = extentOf(op, last, context);
  const MaybeMisaligned inLanes = lanes.isWhole ? std::nullopt : against(kLanes, lanes, kCertain);
  return inRows && (inRows->confidence == kCertain || !inLanes) ? inRows : inLanes;
}

std::string unitOf(int64_t axis, RefType type) {
  if (axis < type.getRank() - 1) return "row";
  return type.getRank() == 1 ? "element" : "column";
}

Match unaligned(Value ref, int64_t axis, int64_t tile, Value integer, Congruence known) {
  Match match{.facts = {{"axis", std::to_string(axis)},
                        {"tile", std::to_string(tile)},
                        {"unit", unitOf(axis, cast<RefType>(ref.getType()))}},
              .ref = ref};
  if (!known.constant() && !known.isNeverMultipleOf(tile)) {
    match.unproven = integer;
    match.multiple = tile;
  }
  return match;
}

Match describe(SliceOp op, const Misalignment& found) {
  const auto& [confidence, part, extent, tile] = found;
  const bool isOffset = part == Part::kOffset;
  const Congruence known = isOffset ? extent.start : extent.size;
  Match match = unaligned(op.getSource(), extent.axis, tile,
                          isOffset ? extent.offset : extent.dynamicSize, known);
  const std::string unit = unitOf(extent.axis, op.getType());
  const std::string size = std::to_string(tile);
  std::string how;
  if (match.unproven) {
    how = (isOffset ? "starts at a run-time " + unit : "has a run-time number of " + unit + "s") +
          ", which is not provably a multiple of " + size;
  } else if (isOffset) {
    how = "starts at " + unit + " " + std::to_string(known.remainder % tile) + " of a tile of " +
          size;
  } else {
    how = known.constant() ? "has " + std::to_string(known.remainder) + " " + unit +
                                 (known.remainder == 1 ? "" : "s")
                           : "ends inside a tile";
    how += ", and a tile has " + size;
  }
  match.facts.emplace_back("how", how);
  return match;
}

Matcher onView(Confidence confidence, Part part) {
  return on<SliceOp>([=](SliceOp op, const Context& context) -> MaybeMatch {
    const MaybeMisaligned found = misalignmentOf(op, context);
    if (!found || found->confidence != confidence || found->part != part) return std::nullopt;
    return describe(op, *found);
  });
}

MaybeMatch matchFlatSparseView(SliceOp op, const Context& context) {
  constexpr int64_t kWords = 8;
  const auto root = cast<RefType>(rootOf(op).getType());
  if (root.holdsSemaphores() || root.getRank() != 1 || op.getType().getRank() != 1 ||
      root.getSpace() == MemorySpace::Smem || packingOf(op.getType()) != 1)
    return std::nullopt;
  const Extent extent = extentOf(op, 0, context);
  if (extent.isWhole || !extent.start.isNeverMultipleOf(kWords)) return std::nullopt;
  return describe(op, {kProbable, Part::kOffset, extent, kWords});
}

MaybeMatch matchWideSparseView(SliceOp op, const Context& context) {
  const RefType type = op.getType();
  const NamedAttrList hints(op->getParentOfType<KernelOp>().getHintsAttr());
  if (type.getRank() < 2 || hints.get("sparse_core_tiling") ||
      (type.getSpace() != MemorySpace::Hbm && type.getSpace() != MemorySpace::Any) ||
      !tilingOf(op.getSource(), context.chip).isKnown)
    return std::nullopt;
  const Extent lanes = extentOf(op, type.getRank() - 1, context);
  if (lanes.isWhole || !lanes.size.isNeverMultipleOf(kLanes)) return std::nullopt;
  return describe(op, {kProbable, Part::kSize, lanes, kLanes});
}

// A load or a store of a vector in VMEM.
struct VectorAccess {
  TypedValue<RefType> ref;
  ValueRange indices;
  ArrayRef<int64_t> shape;
  ArrayRef<int64_t> strides;  // Empty unless it skips or repeats elements.
  const char* verb;
  Tiling tiling;

  int64_t last() const { return std::ssize(shape) - 1; }
};

std::optional<VectorAccess> vectorAccessOf(Operation* op, const Context& context) {
  const auto of = [&](auto typed, Type type, const char* verb) -> std::optional<VectorAccess> {
    auto vector = dyn_cast<VectorType>(type);
    if (!vector || typed.getRef().getType().getSpace() != MemorySpace::Vmem) return std::nullopt;
    const ArrayRef<int64_t> strides = typed.getStrides().value_or(ArrayRef<int64_t>());
    const bool isStrided = llvm::any_of(llvm::zip(strides, vector.getShape()), [](auto axis) {
      return std::get<0>(axis) != 1 && std::get<1>(axis) > 1;
    });
    const Tiling tiling = tilingOf(typed.getRef(), context.chip);
    if (!tiling.isKnown) return std::nullopt;
    return VectorAccess{typed.getRef(),
                        typed.getIndices(),
                        vector.getShape(),
                        isStrided ? strides : ArrayRef<int64_t>(),
                        verb,
                        tiling};
  };
  if (auto load = dyn_cast<LoadOp>(op)) return of(load, load.getType(), "load");
  return of(cast<StoreOp>(op), cast<StoreOp>(op).getValue().getType(), "store");
}

using AccessMatcher = MaybeMatch (*)(const VectorAccess&, const Context&);

template <typename... Ops>
Matcher onAccess(AccessMatcher matcher) {
  return on<Ops...>([=](Operation* op, const Context& context) -> MaybeMatch {
    const std::optional<VectorAccess> access = vectorAccessOf(op, context);
    MaybeMatch match = access ? matcher(*access, context) : std::nullopt;
    if (!match) return std::nullopt;
    match->ref = access->ref;
    match->facts.emplace_back("access", access->verb);
    return match;
  });
}

// Unlike a view's, an access's index may be any constant. `tile` is what a promise should say.
MaybeMatch unprovenIndex(const VectorAccess& access, int64_t axis, int64_t least, int64_t tile,
                         const Context& context) {
  const Value index = access.indices[axis];
  const Congruence known = context.integers.of(index);
  if (known.constant() || known.isMultipleOf(least) ||
      access.shape[axis] == access.ref.getType().getShape()[axis])
    return std::nullopt;
  return unaligned(access.ref, axis, tile, index, known);
}

bool needsAlignedRows(const VectorAccess& access) {
  if (access.last() == 0 || !access.strides.empty()) return false;
  return access.tiling.packing > 1 ||
         (access.shape[access.last() - 1] > 1 && access.ref.getType().getShape().back() > kLanes);
}

MaybeMatch matchUnprovenIndex(const VectorAccess& access, const Context& context) {
  const Tiling& tiling = access.tiling;
  MaybeMatch match =
      needsAlignedRows(access)
          ? unprovenIndex(access, access.last() - 1, tiling.leastRows, tiling.likelyRows, context)
          : std::nullopt;
  return match ? match : unprovenIndex(access, access.last(), kLanes, kLanes, context);
}

MaybeMatch matchDeepTileIndex(const VectorAccess& access, const Context& context) {
  const int64_t tile = access.tiling.likelyRows;
  return needsAlignedRows(access) ? unprovenIndex(access, access.last() - 1, tile, tile, context)
                                  : std::nullopt;
}

MaybeMatch matchPieceOfRow(const VectorAccess& access, const Context& context) {
  const Tiling& tiling = access.tiling;
  if (access.last() == 0 || !access.strides.empty() || tiling.width <= kLanes ||
      access.shape.back() > kLanes)
    return std::nullopt;
  return unprovenIndex(access, access.last() - 1, tiling.leastRows, tiling.likelyRows, context);
}

MaybeMatch matchNarrowStride(const VectorAccess& access, const Context&) {
  if (access.strides.empty() || access.tiling.packing == 1) return std::nullopt;
  return Match{.facts = {{"type", spellElement(access.ref.getType())}}};
}

MaybeMatch matchLaneStride(const VectorAccess& access, const Context&) {
  if (access.strides.empty() || access.strides.back() == 1) return std::nullopt;
  return Match{.facts = {{"stride", std::to_string(access.strides.back())}}};
}

MaybeMatch matchStrideInWideBuffer(const VectorAccess& access, const Context&) {
  if (access.strides.empty() || access.tiling.width <= kLanes) return std::nullopt;
  if (access.tiling.rows == 1 && llvm::is_contained(access.strides, 0)) return std::nullopt;
  return Match{.facts = {{"width", std::to_string(access.tiling.width)}}};
}

MaybeMatch matchStridedStore(const VectorAccess& access, const Context& context) {
  return matchIf(matchNarrowStride(access, context) || matchLaneStride(access, context) ||
                 matchStrideInWideBuffer(access, context));
}

MaybeMatch matchStrideAtLane(const VectorAccess& access, const Context& context) {
  return matchIf(!access.strides.empty() &&
                 context.integers.of(access.indices.back()).isNeverMultipleOf(kLanes));
}

MaybeMatch matchShallowBlock(Operation* op) {
  constexpr int64_t kTile = 32;
  auto window = cast<WindowOpInterface>(op);
  const RefType type = window.getRef().getType();
  if (window.isArrayItself() || window.getElementIndexed() ||
      type.getSpace() != MemorySpace::Vmem || type.getRank() < 2 || packingOf(type) != 4)
    return std::nullopt;
  const int64_t rows = type.getShape()[type.getRank() - 2];
  if (rows % kTile == 0 || window.getArrayType().getDimSize(type.getRank() - 2) % kTile != 0)
    return std::nullopt;
  Match match{.facts = {{"rows", std::to_string(rows)}}, .ref = window.getRef()};
  if (!window.getIndexMap().empty())
    match.location = window.getIndexMap().front().getTerminator()->getLoc();
  return match;
}

constexpr std::string_view kOffsetMessage =
    "Offsets along tiled dimensions must be aligned to tiles. Failed to verify that the index at "
    "dimension {axis} is divisible by the tile dimension {tile}.";
constexpr std::string_view kSizeMessage =
    "Slice sizes along tiled dimensions must be aligned to tiles. Failed to verify that the size "
    "at dimension {axis} is divisible by the tile dimension {tile}.";
constexpr std::string_view kIndexMessage =
    "E2003: CompileTimeMosaicUnprovenMemoryAccessAlignment: cannot statically prove that index in "
    "dimension {axis} is a multiple of {tile}";
constexpr std::string_view kViewProblem = "this slice of {ref} {how}";
constexpr std::string_view kViewRemedy =
    "take whole tiles of {tile} {unit}s and slice the value that you load, or put the axis that "
    "you slice before the last two";
constexpr std::string_view kIndexProblem =
    "this {access} of {ref} starts at a run-time {unit}, which is not provably a multiple of "
    "{tile}";
constexpr std::string_view kIndexRemedy =
    "{access} the whole tile and pick the {unit} with a mask, or put that axis before the last "
    "two; single numbers belong in SMEM";
constexpr std::string_view kSubtileEvidence =
    "the open check, verifyOffsetAndSizeTileAlignment, refuses it; but JAX's "
    "test_emit_pipeline_small_window and issue 39744 show slices smaller than a tile that compile";
constexpr std::string_view kStrideRemedy =
    "keep 32-bit rows of at most 128 elements, and stride only over rows or leading axes; or split "
    "the data before the kernel";

}  // namespace

std::vector<Rule> alignmentRules() {
  return {
      {.name = "view-offset",
       .condition =
           "A view or DMA of a ref starts, on one of the last two axes, where it is not provably "
           "on a tile. Constants count. Any row will do in 32-bit data that is at most 128 wide.",
       .confidence = kCertain,
       .problem = kViewProblem,
       .message = kOffsetMessage,
       .remedy = kViewRemedy,
       .evidence = "pallas-tpu-tutorial, chapter01/04_local_dma; Mosaic's "
                   "verifyOffsetAndSizeTileAlignment; 22 reports",
       .lastLibtpu = "0.0.53",
       .matcher = onView(kCertain, Part::kOffset)},
      {.name = "view-size",
       .condition = "The same for its size, unless that is the whole axis. Along rows, a multiple "
                    "of 8 is enough for any type.",
       .confidence = kCertain,
       .problem = kViewProblem,
       .message = kSizeMessage,
       .remedy = kViewRemedy,
       .evidence = "pallas-tpu-tutorial, chapter01/04_local_dma; sglang-jax pull request 1188",
       .lastLibtpu = "0.0.53",
       .matcher = onView(kCertain, Part::kSize)},
      {.name = "view-offset-within-tile",
       .condition = "As `view-offset`, for rows that start a 32-bit word, where the slice stays "
                    "inside one row of tiles, is one tile wide, or is aligned to the smallest tile "
                    "that the ref may have. A slice inside one tile is no finding.",
       .confidence = kProbable,
       .problem = kViewProblem,
       .message = kOffsetMessage,
       .remedy = kViewRemedy,
       .evidence = kSubtileEvidence,
       .matcher = onView(kProbable, Part::kOffset)},
      {.name = "view-size-within-tile",
       .condition = "The same for its size.",
       .confidence = kProbable,
       .problem = kViewProblem,
       .message = kSizeMessage,
       .remedy = kViewRemedy,
       .evidence = kSubtileEvidence,
       .matcher = onView(kProbable, Part::kSize)},
      {.name = "sparse-view-offset",
       .condition = "A view of a one-dimensional 32-bit ref provably starts off a multiple of 8.",
       .isForSparseCore = true,
       .confidence = kProbable,
       .problem = kViewProblem,
       .message = "",
       .remedy = "start each slice on a multiple of 8",
       .evidence = "helion ef091f41, sparsecore_base.py, on 7x (August 2026)",
       .matcher = on<SliceOp>(matchFlatSparseView)},
      {.name = "sparse-view-size",
       .condition = "A view of an array in HBM, with a TensorCore's tiles, takes a part of its "
                    "last axis that is not a multiple of 128.",
       .isForSparseCore = true,
       .confidence = kProbable,
       .problem = kViewProblem,
       .message = kSizeMessage,
       .remedy = "take a multiple of 128 columns, or all of them",
       .evidence = "one report, of 1,440 columns out of 2,880",
       .matcher = on<SliceOp>(matchWideSparseView)},
      {.name = "strided-load-type",
       .condition = "A strided load of elements narrower than 32 bits.",
       .confidence = kCertain,
       .problem = "this load of {ref} has a stride, and {type} elements",
       .message = "Not implemented: Strided load with non 32-bit data",
       .remedy = "bitcast the ref to uint32 and unpack the rows, or widen the data into 32-bit "
                 "scratch first",
       .evidence = "tpu-agent-suite 46692795, tpu_hardware_facts.md, on 7x (September 2026)",
       .matcher = onAccess<LoadOp>(matchNarrowStride)},
      {.name = "strided-load-lanes",
       .condition = "A load with a stride on the last axis.",
       .confidence = kCertain,
       .problem = "this load of {ref} has a stride of {stride} along its last axis",
       .message = "Not Implemented: Stride on last dim is not 1",
       .remedy = "split the columns before the kernel, or transpose and stride over rows",
       .evidence = "JAX's test_non_singular_stride",
       .matcher = onAccess<LoadOp>(matchLaneStride)},
      {.name = "strided-load-width",
       .condition = "A strided load from a buffer that is over 128 wide, unless it only repeats "
                    "the buffer's one row.",
       .confidence = kCertain,
       .problem =
           "this load of {ref} has a stride, and the buffer is {width} wide, which is over 128",
       .message = "Not Implemented: The last dim size is not 128 in original base memref",
       .remedy = kStrideRemedy,
       .evidence = "tpu-inference eb9c15a1; JAX's test_strided_load for narrower ones, which "
                   "compile; tpu-agent-suite 46692795, on 7x (September 2026). tokamax 0.0.17's "
                   "gmm_v2 repeats a single wide row so",
       .matcher = onAccess<LoadOp>(matchStrideInWideBuffer)},
      {.name = "strided-store",
       .condition = "A strided store that breaks any of those three rules.",
       .confidence = kProbable,
       .problem = "this store to {ref} has a stride, but not over rows of 128 32-bit elements",
       .message = "",
       .remedy = kStrideRemedy,
       .evidence = "Mosaic's open passes, jax cff5c5f6 (November 2025)",
       .matcher = onAccess<StoreOp>(matchStridedStore)},
      {.name = "strided-access-at-lane",
       .condition = "A strided load or store that does not start at the first lane.",
       .confidence = kProbable,
       .problem = "this {access} of {ref} has a stride, and does not start at column 0",
       .message = "",
       .remedy = "{access} whole rows",
       .evidence = "Mosaic's open passes, jax cff5c5f6 (November 2025)",
       .matcher = onAccess<LoadOp, StoreOp>(matchStrideAtLane)},
      {.name = "unproven-index",
       .condition =
           "A load or store in VMEM has a run-time index, on one of the last two axes, that is not "
           "provably a multiple of the tile. Any row of 32-bit data will do, if it is one row or "
           "the ref is at most 128 wide. A scalar read from VMEM is such a load.",
       .confidence = kCertain,
       .problem = kIndexProblem,
       .message = kIndexMessage,
       .remedy = kIndexRemedy,
       .evidence =
           "openxla.org, error 2003; pallas-tpu-tutorial, chapter01; helion pull request 3431",
       .lastLibtpu = "0.0.53",
       .matcher = onAccess<LoadOp, StoreOp>(matchUnprovenIndex)},
      {.name = "unproven-index-in-deep-tile",
       .condition = "As `unproven-index`, where the row is aligned to the smallest tile that a "
                    "narrow type may have, but not to its likely one.",
       .confidence = kProbable,
       .problem = kIndexProblem,
       .message = kIndexMessage,
       .remedy = kIndexRemedy,
       .evidence = "helion, backend.py: 8 rows of bf16 in tiles of 16",
       .matcher = onAccess<LoadOp, StoreOp>(matchDeepTileIndex)},
      {.name = "piece-of-run-time-row",
       .condition =
           "A load of at most 128 columns from an unproven row of a 32-bit buffer that is wider.",
       .confidence = kProbable,
       .problem = "this {access} takes only a part of a run-time row of {ref}",
       .message = "Not implemented: dynamic {access} with unaligned indices",
       .remedy = "{access} the whole row, and slice the value",
       .evidence = "helion ef091f41, vmem_scalar_load.py (August 2026)",
       .matcher = onAccess<LoadOp>(matchPieceOfRow)},
      {.name = "block-splits-tile",
       .condition = "A block of an 8-bit array takes rows that are not a multiple of 32, though "
                    "the array's are.",
       .confidence = kProbable,
       .problem = "a block of {ref} has {rows} rows, and its array's tiles have 32",
       .message = "E2002: Failed to set window params",
       .citesOp = false,
       .remedy = "give the block a multiple of 32 rows",
       .evidence = "tpu-agent-suite 46692795, tpu_hardware_facts.md, on 7x (September 2026)",
       .matcher = on<InputOp, OutputOp>(matchShallowBlock)},
  };
}

}  // namespace smalti::rules
