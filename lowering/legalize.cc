#include "lowering/legalize.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "lowering/mosaic.h"

using namespace mlir;

namespace smalti::mosaic {
namespace {

class Legalizer {
 public:
  Legalizer(KernelOp kernel, const ExportOptions& options) : kernel(kernel), options(options) {}

  LogicalResult visit(Operation* op) {
    return TypeSwitch<Operation*, LogicalResult>(op)
        .Case<PadOp, InSpaceOp, OwnPartOp, ReducePrecisionOp>(
            [&](auto) { return needNewerOps(op); })
        .Case<SubcoresOp, UnionOp, AnnotateOp, PowerStateOp, MatmulOp, LoadOp, StoreOp>(
            [&](auto typed) { return legalize(typed); })
        .Case([&](SemaphoreSignalOp signal) { return legalizeCore(signal, signal.getSemaphore()); })
        .Case<DmaStartOp, DmaWaitOp>(
            [&](auto dma) { return legalizeCore(dma, dma.getTargetSemaphore()); })
        .Default(success());
  }

 private:
  LogicalResult need(int version, Operation* op, StringRef what) const {
    if (options.version >= version) return success();
    return op->emitError() << what << " needs Mosaic version " << version << ", not "
                           << options.version;
  }

  LogicalResult legalize(SubcoresOp op) {
    if (op.getKind() == CoreType::TensorCore) {
      for (WindowOpInterface window : kernel.getOps<WindowOpInterface>()) {
        if (!window.isArrayItself())
          return window.emitError() << "a TensorCore beside a SparseCore can have no window";
      }
      return need(kVersionWithUnions, op, "a TensorCore beside a SparseCore");
    }
    const Value subcore = kernel.getPosition(AxisSemantics::SubcoreParallel);
    if (!subcore || op.getKind() != CoreType::ScalarSubcore) return success();
    // Mosaic repeats every index map for each kind of subcore, with that kind's own grid.
    for (Operation* user : subcore.getUsers()) {
      if (!user->getParentOfType<WindowOpInterface>()) continue;
      return user->emitError() << "on a TPU the scalar subcore has this window too, so its index "
                                  "map cannot use the position on the subcore_parallel axis";
    }
    return success();
  }

  // Mosaic gains ops without a new version, so it is the reader that must be new enough.
  bool readerLacksNewerOps() const { return options.readerVersion <= kLastVersionOfOlderOps; }

  LogicalResult needNewerOps(Operation* op) const {
    if (!readerLacksNewerOps()) return success();
    return op->emitError() << "this JAX's Mosaic has no op for " << op->getName();
  }

  // These two change no result.
  LogicalResult legalize(AnnotateOp op) const {
    if (!readerLacksNewerOps()) return success();
    op.replaceAllUsesWith(op.getSource());
    op.erase();
    return success();
  }

  LogicalResult legalize(PowerStateOp op) const {
    if (readerLacksNewerOps()) op.erase();
    return success();
  }

  LogicalResult legalize(UnionOp op) { return need(kVersionWithUnions, op, "a union"); }

  // For a compiler that lacks the precision, a higher one is used.
  LogicalResult legalize(MatmulOp op) const {
    if ((op.getPrecision() == Precision::High && readerLacksNewerOps()) ||
        (op.getPrecision() == Precision::Bf16x9 && options.version < kVersionWithUnions)) {
      op.setPrecision(Precision::Highest);
    }
    return success();
  }

  static LogicalResult checkRows(Operation* op, Value ref, Type value) {
    auto type = dyn_cast<VectorType>(value);
    if (!type || !isUntiled(ref) || type.getElementTypeBitWidth() == 32 ||
        type.getShape().back() == type.getNumElements()) {
      return success();
    }
    return op->emitError() << "with no tiles, a TPU accesses a narrow type one row at a time";
  }

  static LogicalResult legalize(LoadOp op) { return checkRows(op, op.getRef(), op.getType()); }

  static LogicalResult legalize(StoreOp op) {
    if (op.getMask() && op.getStrides())
      return op.emitError() << "Mosaic has no store with both a mask and strides";
    return checkRows(op, op.getRef(), op.getValue().getType());
  }

  // When it upgrades an old module, a compiler splits each `core` that a vector subcore names into
  // a core and a subcore. A device with no core means the sender's own SparseCore in every version.
  template <typename Op>
  LogicalResult legalizeCore(Op op, Value semaphore) {
    if (options.version >= kVersionWithSubcores || options.readerVersion < kVersionWithSubcores ||
        !op.getCore() || !semaphore || coreTypeOf(op) != CoreType::VectorSubcore ||
        ownerOf(semaphore).value_or(CoreType::VectorSubcore) == CoreType::VectorSubcore) {
      return success();
    }
    if (op.getCore() != kernel.getPosition(AxisSemantics::CoreParallel))
      return need(kVersionWithSubcores, op, "addressing another core's scalar subcore from here");
    if (!kernel.communicates()) kernel.setSkipDeviceBarrier(true);
    op.getCoreMutable().clear();
    OpBuilder builder(op);
    if (!op.getDevice()) op.getDeviceMutable().assign(DeviceIdOp::create(builder, op.getLoc()));
    return success();
  }

  KernelOp kernel;
  const ExportOptions& options;
};

}  // namespace

std::optional<SourceError> checkVersion(const ExportOptions& options) {
  if (options.version >= kOldestExportVersion && options.version <= kNewestMosaicVersion)
    return std::nullopt;
  return SourceError{.message = llvm::formatv("Smalti writes Mosaic versions {0} to {1}, not {2}",
                                              kOldestExportVersion, kNewestMosaicVersion,
                                              options.version)};
}

LogicalResult legalize(KernelOp kernel, const ExportOptions& options) {
  Legalizer legalizer(kernel, options);
  if (kernel.walk([&](Operation* op) { return WalkResult(legalizer.visit(op)); }).wasInterrupted())
    return failure();
  // The optimiser may later erase the only op that names a device.
  kernel.setHasCommunication(kernel.communicates());
  return success();
}

}  // namespace smalti::mosaic
