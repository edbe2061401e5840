// What ops do besides giving results, and to which buffers. It is derived from the ops' own
// MemoryEffectOpInterface and ViewLikeOpInterface, so that no pass needs a list of ops.
#ifndef SMALTI_DIALECT_EFFECTS_H_
#define SMALTI_DIALECT_EFFECTS_H_

#include <cstdint>
#include <initializer_list>

#include "dialect/ops.h"

namespace smalti {

enum class Effect : uint8_t {
  kRead,  // The numbers in a ref, at once or by a DMA.
  kWrite,
  kAllocate,
  kDeclare,    // It is a part of the kernel's structure: a declaration, or a kind of core's code.
  kOverlay,    // It makes allocations share memory.
  kSemaphore,  // It signals, waits for or reads one.
  kStartDma,
  kAwaitDma,      // On a ref: the op waits for a DMA to fill it.
  kSend,          // It writes or signals another core. On a ref: that core's copy is written.
  kSendToDevice,  // With kSend, if that core may be on another device.
  kReceive,       // On a ref: the op waits for another core to fill it.
  kDeviceBarrier,
  kSeedRandom,
  kDrawRandom,
  kMatrixUnits,
  kPrint,
  kAssert,
  kHint,
  // The op declares no effects, or one that this analysis does not know. It then also has kRead and
  // kWrite on each of its refs.
  kUnknown,
};

class Effects {
 public:
  constexpr Effects() = default;
  constexpr Effects(std::initializer_list<Effect> effects) {
    for (const Effect effect : effects) bits |= uint32_t{1} << static_cast<int>(effect);
  }

  constexpr bool empty() const { return bits == 0; }
  constexpr bool has(Effect effect) const { return hasAny({effect}); }
  constexpr bool hasAny(Effects others) const { return (bits & others.bits) != 0; }
  // Also true if it is empty.
  constexpr bool hasOnly(Effects others) const { return (bits & ~others.bits) == 0; }

  constexpr Effects& operator|=(Effects others) {
    bits |= others.bits;
    return *this;
  }
  constexpr bool operator==(const Effects&) const = default;

 private:
  uint32_t bits = 0;
};

// Of the op itself, without the ops in its regions.
Effects effectsOf(mlir::Operation* op);
// Of the op and all the ops in its regions.
Effects effectsWithin(mlir::Operation* op);
// What an op does to the ref that it takes as this operand. Empty for any other operand.
Effects effectsOn(mlir::OpOperand& use);

// The ref that this one is directly a view of, or null.
mlir::Value viewSourceOf(mlir::Value ref);
// The result of the declaration or allocation that the ref is, or is a view of.
mlir::Value rootOf(mlir::Value ref);
// Visits each use of the ref and of its views, including the uses that make those views.
void forEachUse(mlir::Value ref, llvm::function_ref<void(mlir::OpOperand&)> visit);
// What the kernel does to the ref and to its views.
Effects effectsOnBuffer(mlir::Value ref);

// Whether a grid step can affect a later one, or the world, other than through scratch, the
// blocks of unaliased output windows, and outputs that DMAs write and nothing reads. Only through
// those can a missed dependence be detected, so any other kernel must not run its steps in
// parallel.
bool stepsMustRunInOrder(KernelOp kernel);

}  // namespace smalti

#endif  // SMALTI_DIALECT_EFFECTS_H_
