#include "lowering/op_mappings.h"

#include "dialect/dialect.h"
#include "lowering/mosaic.h"

using namespace mlir;

namespace smalti::mosaic {
namespace {

using enum Encoding;

template <typename Op>
constexpr OpClass kOp = {Op::getOperationName(), Op::classof};

constexpr AttrMapping flag(StringRef name) { return {name, name, kFlag}; }

constexpr AttrMapping kSegments = {kSegmentsAttr, kSegmentsAttr};
constexpr AttrMapping kUnit = {"mxu_index", "unit", kI32};
constexpr AttrMapping kLoaded = {"load_staged_rhs", "staging_register", kI32};
constexpr AttrMapping kAccumulator = {"acc", "accumulator", kI32};

constexpr OpMapping kOpMappings[] = {
    {"tpu.region", kOp<ScopeOp>},
    {"tpu.yield", kOp<YieldOp>},
    {"tpu.iteration_bound", kOp<GridSizeOp>, {{{"dim", "axis", kI32}}}},
    {"tpu.device_id", kOp<DeviceIdOp>},
    {"tpu.assume_multiple", kOp<AssumeMultipleOp>, {{{"multiple", "multiple", kI32}}}},

    {"tpu.memref_slice", kOp<SliceOp>, {kSegments}},
    {"tpu.memref_squeeze", kOp<SqueezeOp>},
    {"tpu.memref_reshape", kOp<ReshapeOp>},
    {"tpu.memref_bitcast", kOp<RefBitcastOp>},
    {"tpu.memref_pad", kOp<PadOp>},
    {"memref.memory_space_cast", kOp<SpaceCastOp>},
    {"tpu.annotate",
     kOp<AnnotateOp>,
     {flag("no_store"), flag("no_bank_conflict"), flag("no_hazard"), flag("no_hazard_no_deps")}},
    {"tpu.memref_memory_space_is", kOp<InSpaceOp>, {{{"memory_space", "space", kSpace}}}},

    {"tpu.sem_wait", kOp<SemaphoreWaitOp>},
    {"tpu.sem_read", kOp<SemaphoreReadOp>},

    {"tpu.transpose", kOp<vector::TransposeOp>, {{{"permutation", "permutation"}}}},
    {"tpu.iota", kOp<IotaOp>, {{{"dimensions", "axis", kOneAxis}}}},
    {"tpu.concatenate", kOp<ConcatenateOp>, {{{"dimension", "axis", kI32}}}},
    {"tpu.bitcast", kOp<BitcastOp>},
    {"tpu.dynamic_rotate",
     kOp<RotateOp>,
     {{{"dimension", "axis", kSignedI32},
       {"stride", "stride", kSignedI32},
       {"stride_dimension", "stride_axis", kSignedI32}}}},
    {"tpu.dynamic_gather", kOp<GatherOp>, {{{"dimensions", "axis", kOneAxis}}}},
    {"tpu.reciprocal",
     kOp<ReciprocalOp>,
     {{flag("approx"), {"full_range", "limited_range", kNegatedFlag}}}},
    {"tpu.logistic", kOp<LogisticOp>},
    {"tpu.reduce_precision",
     kOp<ReducePrecisionOp>,
     {{{"exponent_bits", "exponent_bits", kI32}, {"mantissa_bits", "mantissa_bits", kI32}}}},
    {"tpu.pack_elementwise", kOp<PackOp>, {{{"target_type", "packed_type"}}}},
    {"tpu.unpack_elementwise",
     kOp<UnpackOp>,
     {{{"source_type", "packed_type"}, {"index", "index", kI32}}}},
    {"tpu.stochastic_convert", kOp<StochasticRoundOp>},
    {"tpu.prng_set_seed_32", kOp<PrngSeedOp>},
    {"tpu.prng_random_bits", kOp<PrngBitsOp>},

    {"tpu.matmul_push_rhs",
     kOp<MxuPushOp>,
     {{kUnit, {"staging_register", "staging_register", kI32}, flag("transpose")}}},
    {"tpu.matmul_acc_lhs", kOp<MxuMultiplyOp>, {kUnit, kLoaded, kAccumulator}},
    {"tpu.matmul_lhs_fifo", kOp<MxuMultiplyOp>, {kUnit, kLoaded}},
    {"tpu.matmul_pop", kOp<MxuPopOp>, {kUnit, kAccumulator}},
    {"tpu.matmul_pop_fifo", kOp<MxuPopOp>, {kUnit}},

    {"tpu.shared_memref_slice", kOp<OwnPartOp>},
    {"tpu.enqueue_indirect_dma", kOp<IndirectDmaStartOp>, {flag("add")}},
    {"tpu.wait_indirect_dma", kOp<IndirectDmaWaitOp>},
    {"tpu.vector_load_idx", kOp<IndexedLoadOp>, {kSegments}},
    {"tpu.vector_store_idx", kOp<IndexedStoreOp>, {kSegments, flag("add")}},
    {"tpu.fetch_and_add_sync", kOp<FetchAndAddOp>},
    {"tpu.scan_count", kOp<ScanCountOp>},
    {"tpu.sort", kOp<SortOp>, {flag("descending")}},

    {"cf.assert", kOp<AssertOp>, {{{"msg", "message"}}}},
    {"tpu.trace_start", kOp<TraceStartOp>, {{{"message", "label"}, {"level", "level", kI32}}}},
    {"tpu.trace_stop", kOp<TraceStopOp>},
    {"tpu.trace_value", kOp<TraceValueOp>, {{{"label", "label"}}}},
    {"tpu.delay", kOp<DelayOp>},
    {"tpu.request_p_state", kOp<PowerStateOp>, {{{"p_state", "state", kI32}}}},
};

const OpMapping* findMapping(function_ref<bool(const OpMapping&)> matches) {
  const OpMapping* found = std::ranges::find_if(kOpMappings, matches);
  return found == std::end(kOpMappings) ? nullptr : found;
}

}  // namespace

const OpMapping* mappingOfMosaicOp(StringRef name) {
  return findMapping([&](const OpMapping& mapping) { return mapping.mosaicName == name; });
}

// Mosaic has one op for a matrix unit's accumulators, and another for its queue.
const OpMapping* mappingOfDialectOp(Operation* op) {
  return findMapping([&](const OpMapping& mapping) {
    return mapping.op.matches(op) &&
           mapping.mosaicName.ends_with("_fifo") ==
               (isa<MxuMultiplyOp, MxuPopOp>(op) && !op->hasAttr(kAccumulator.name));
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
