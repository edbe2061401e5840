// What a core can tell by itself is wrong. It carries on safely, and a check decides whether that
// is a finding.
#ifndef SMALTI_INTERP_MACHINE_FAULT_H_
#define SMALTI_INTERP_MACHINE_FAULT_H_

#include <cstdint>
#include <string_view>
#include <variant>

#include "interp/base/dims.h"
#include "interp/memory/buffer.h"
#include "interp/memory/ref.h"
#include "interp/memory/taint.h"

namespace smalti::interp {

struct WindowPlan;

enum class AccessKind : uint8_t {
  kLoad,
  kStore,
  kDmaSource,
  kDmaTarget,
  kFetch,      // A window is filled with another block.
  kWriteBack,  // A window's block goes to its array.
  kFree,
  kSemaphore,
};

// What an undefined value may not decide.
enum class Decision : uint8_t {
  kAddress,
  kBlockIndex,
  kBranch,
  kLoopBound,
  kSemaphoreCount,
  kAssertion,
};

namespace fault {

// The core leaves out whatever is outside the buffer. A load raises nothing: its value is
// undefined.
struct OutOfBounds {
  const Buffer& buffer;
  AccessKind kind;
  const Overrun& overrun;
};

struct NoSuchPeer {
  const char* what;  // "device", "core" or "subcore"
  int32_t index;
  int32_t count;
};

struct SizeMismatch {
  const Ref& source;
  const Ref& target;
};

struct BlockOutOfBounds {
  const WindowPlan& window;
  const Dims& index;
};

struct OutputRevisit {
  const WindowPlan& window;
  const Dims& index;
  int64_t left_at;  // The step after which the block was written back.
};

struct UndefinedDecision {
  Taint taint;
  Decision decision;
};

struct FalseMultiple {
  int32_t value;
  int32_t multiple;
};

struct MatrixUnitMisuse {
  std::string_view what;
};

struct FailedAssertion {
  std::string_view message;
};

}  // namespace fault

using Fault = std::variant<fault::OutOfBounds, fault::NoSuchPeer, fault::SizeMismatch,
                           fault::BlockOutOfBounds, fault::OutputRevisit, fault::UndefinedDecision,
                           fault::FalseMultiple, fault::MatrixUnitMisuse, fault::FailedAssertion>;

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_FAULT_H_
