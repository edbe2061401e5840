// Which of a device's cores one is, whatever kernel it runs.
#ifndef SMALTI_INTERP_BASE_CORE_NAME_H_
#define SMALTI_INTERP_BASE_CORE_NAME_H_

#include <cstdint>

namespace smalti::interp {

enum class CoreKind : uint8_t { kTensorCore, kScalarSubcore, kVectorSubcore };

struct CoreName {
  static constexpr int kMost = 64;  // Cores of a kind, and subcores of a core.

  CoreKind kind = CoreKind::kTensorCore;
  int32_t core = 0;
  int32_t subcore = 0;

  // For a TensorCore, `core` itself. It fits in 15 bits.
  constexpr int32_t number() const {
    return (static_cast<int32_t>(kind) * kMost + subcore) * kMost + core;
  }
  static constexpr CoreName Numbered(int32_t number) {
    return {static_cast<CoreKind>(number / (kMost * kMost)), number % kMost,
            number / kMost % kMost};
  }
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_BASE_CORE_NAME_H_
