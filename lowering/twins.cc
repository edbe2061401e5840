#include "lowering/twins.h"

#include "lowering/mosaic.h"

using namespace mlir;

namespace smalti::mosaic {
namespace {

using enum Encoding;

constexpr TwinAttr flag(StringRef name) { return {name, name, kFlag}; }

constexpr TwinAttr kSegments = {kSegmentsAttr, kSegmentsAttr};
constexpr TwinAttr kUnit = {"mxu_index", "unit", kI32};
constexpr TwinAttr kLoaded = {"load_staged_rhs", "staging_register", kI32};
constexpr TwinAttr kAccumulator = {"acc", "accumulator", kI32};

constexpr Twin kTwins[] = {
    {"tpu.region", "smalti.scope"},
    {"tpu.yield", "smalti.yield"},
    {"tpu.iteration_bound", "smalti.grid_size", {{{"dim", "axis", kI32}}}},
    {"tpu.device_id", "smalti.device_id"},
    {"tpu.assume_multiple", "smalti.assume_multiple", {{{"multiple", "multiple", kI32}}}},

    {"tpu.memref_slice", "smalti.slice", {kSegments}},
    {"tpu.memref_squeeze", "smalti.squeeze"},
    {"tpu.memref_reshape", "smalti.reshape"},
    {"tpu.memref_bitcast", "smalti.ref_bitcast"},
    {"tpu.memref_pad", "smalti.pad"},
    {"memref.memory_space_cast", "smalti.space_cast"},
    {"tpu.annotate",
     "smalti.annotate",
     {flag("no_store"), flag("no_bank_conflict"), flag("no_hazard"), flag("no_hazard_no_deps")}},
    {"tpu.memref_memory_space_is", "smalti.in_space", {{{"memory_space", "space", kSpace}}}},

    {"tpu.sem_wait", "smalti.semaphore_wait"},
    {"tpu.sem_read", "smalti.semaphore_read"},

    {"tpu.transpose", "vector.transpose", {{{"permutation", "permutation"}}}},
    {"tpu.iota", "smalti.iota", {{{"dimensions", "axis", kOneAxis}}}},
    {"tpu.concatenate", "smalti.concatenate", {{{"dimension", "axis", kI32}}}},
    {"tpu.bitcast", "smalti.bitcast"},
    {"tpu.dynamic_rotate",
     "smalti.rotate",
     {{{"dimension", "axis", kSignedI32},
       {"stride", "stride", kSignedI32},
       {"stride_dimension", "stride_axis", kSignedI32}}}},
    {"tpu.dynamic_gather", "smalti.gather", {{{"dimensions", "axis", kOneAxis}}}},
    {"tpu.reciprocal",
     "smalti.reciprocal",
     {{flag("approx"), {"full_range", "limited_range", kNegatedFlag}}}},
    {"tpu.logistic", "smalti.logistic"},
    {"tpu.reduce_precision",
     "smalti.reduce_precision",
     {{{"exponent_bits", "exponent_bits", kI32}, {"mantissa_bits", "mantissa_bits", kI32}}}},
    {"tpu.pack_elementwise", "smalti.pack", {{{"target_type", "packed_type"}}}},
    {"tpu.unpack_elementwise",
     "smalti.unpack",
     {{{"source_type", "packed_type"}, {"index", "index", kI32}}}},
    {"tpu.stochastic_convert", "smalti.stochastic_round"},
    {"tpu.prng_set_seed_32", "smalti.prng_seed"},
    {"tpu.prng_random_bits", "smalti.prng_bits"},

    {"tpu.matmul_push_rhs",
     "smalti.mxu_push",
     {{kUnit, {"staging_register", "staging_register", kI32}, flag("transpose")}}},
    {"tpu.matmul_acc_lhs", "smalti.mxu_multiply", {kUnit, kLoaded, kAccumulator}},
    {"tpu.matmul_lhs_fifo", "smalti.mxu_multiply", {kUnit, kLoaded}},
    {"tpu.matmul_pop", "smalti.mxu_pop", {kUnit, kAccumulator}},
    {"tpu.matmul_pop_fifo", "smalti.mxu_pop", {kUnit}},

    {"tpu.shared_memref_slice", "smalti.own_part"},
    {"tpu.enqueue_indirect_dma", "smalti.indirect_dma_start", {flag("add")}},
    {"tpu.wait_indirect_dma", "smalti.indirect_dma_wait"},
    {"tpu.vector_load_idx", "smalti.indexed_load", {kSegments}},
    {"tpu.vector_store_idx", "smalti.indexed_store", {kSegments, flag("add")}},
    {"tpu.fetch_and_add_sync", "smalti.fetch_and_add"},
    {"tpu.scan_count", "smalti.scan_count"},
    {"tpu.sort", "smalti.sort", {flag("descending")}},

    {"cf.assert", "smalti.assert", {{{"msg", "message"}}}},
    {"tpu.trace_start", "smalti.trace_start", {{{"message", "label"}, {"level", "level", kI32}}}},
    {"tpu.trace_stop", "smalti.trace_stop"},
    {"tpu.trace_value", "smalti.trace_value", {{{"label", "label"}}}},
    {"tpu.delay", "smalti.delay"},
    {"tpu.request_p_state", "smalti.power_state", {{{"p_state", "state", kI32}}}},
};

const Twin* findTwin(function_ref<bool(const Twin&)> matches) {
  const Twin* found = std::ranges::find_if(kTwins, matches);
  return found == std::end(kTwins) ? nullptr : found;
}

}  // namespace

const Twin* twinOfMosaicOp(StringRef name) {
  return findTwin([&](const Twin& twin) { return twin.theirs == name; });
}

// Mosaic has one op for a matrix unit's accumulators, and another for its queue.
const Twin* twinOfDialectOp(Operation* op) {
  return findTwin([&](const Twin& twin) {
    return twin.ours == op->getName().getStringRef() &&
           twin.theirs.ends_with("_fifo") ==
               (isa<MxuMultiplyOp, MxuPopOp>(op) && !op->hasAttr(kAccumulator.ours));
  });
}

FailureOr<Attribute> decode(Attribute theirs, Encoding encoding) {
  Builder builder(theirs.getContext());
  switch (encoding) {
    case kSame:
      return theirs;
    case kI32:
    case kSignedI32:
      if (auto number = dyn_cast<IntegerAttr>(theirs); number && number.getType().isInteger(32)) {
        return builder.getI64IntegerAttr(number.getValue().getSExtValue());
      }
      break;
    case kOneAxis:
      if (auto axes = dyn_cast<DenseI32ArrayAttr>(theirs); axes && axes.size() == 1) {
        return builder.getI64IntegerAttr(axes[0]);
      }
      break;
    case kFlag:
    case kNegatedFlag:
      if (auto value = dyn_cast<BoolAttr>(theirs)) {
        return value.getValue() == (encoding == kFlag) ? builder.getUnitAttr() : Attribute();
      }
      break;
    case kSpace:
      if (const std::optional<MemorySpace> space = importSpace(theirs)) {
        return MemorySpaceAttr::get(builder.getContext(), *space);
      }
  }
  return failure();
}

Attribute encode(Attribute ours, Encoding encoding) {
  Builder builder(ours.getContext());
  auto number = [&] { return static_cast<int32_t>(cast<IntegerAttr>(ours).getInt()); };
  switch (encoding) {
    case kSame:
      break;
    case kI32:
      return builder.getI32IntegerAttr(number());
    case kSignedI32:
      return builder.getSI32IntegerAttr(number());
    case kOneAxis:
      return builder.getDenseI32ArrayAttr(number());
    case kFlag:
    case kNegatedFlag:
      return builder.getBoolAttr(encoding == kFlag);
    case kSpace:
      return exportSpace(cast<MemorySpaceAttr>(ours).getValue(), builder.getContext());
  }
  return ours;
}

}  // namespace smalti::mosaic
