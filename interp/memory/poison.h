// The bits that undefined elements hold. They carry "undefined" from one kernel's results, or from
// `lax.empty`, to a later kernel's operands, in two ways. A wide type spares a pattern for it.
// And elements switch between two values in an order that real data does not. For floats those are
// NaNs of either sign, since XLA's ops keep a NaN's sign where they drop its payload.
#ifndef SMALTI_INTERP_MEMORY_POISON_H_
#define SMALTI_INTERP_MEMORY_POISON_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "interp/base/element_type.h"
#include "interp/memory/buffer.h"
#include "interp/memory/taint.h"

namespace smalti::interp {

// In stored form: a NaN for the floats that have one, and otherwise a large negative number.
constexpr uint32_t PoisonBits(ElementType type) {
  switch (type) {
    case ElementType::kF32:
      return 0x7FD5A171;
    case ElementType::kBf16:
      return 0x7FD5;
    case ElementType::kF16:
      return 0x7EAD;
    case ElementType::kF8E4M3Fn:
    case ElementType::kF8E5M2:
      return 0x7F;
    case ElementType::kF8E8M0Fnu:
      return 0xFF;
    case ElementType::kF4E2M1Fn:
      return 0xF;
    case ElementType::kI32:
      return 0x8BD5A171;
    default:
      return 1U << (BitsOf(type) - 1);
  }
}

constexpr bool PoisonIsReserved(ElementType type) {
  return BitsOf(type) == 32 || (IsFloat(type) && BitsOf(type) == 16);
}

inline constexpr int kPoisonPeriod = 32;

// What the undefined element at a row-major offset of an array holds.
constexpr uint32_t PoisonAt(ElementType type, int64_t offset) {
  constexpr uint32_t kOrder = 0x8FB4D272;
  const uint32_t usual = PoisonBits(type);
  if (type == ElementType::kI32 || (kOrder >> offset % kPoisonPeriod & 1) == 0) return usual;
  // This leaves alone the types that have only one NaN.
  if (IsFloat(type) && BitsOf(type) >= 8) return usual | 1U << (BitsOf(type) - 1);
  return 0x5555U & ((1U << BitsOf(type)) - 1);
}

// Says that arrays in this process may now hold poison. Until then no operand is searched for it,
// which saves a pass over memory.
void NotePoison();

// Gives `guess()` to the buffer's elements that hold poison.
void TaintPoison(Buffer& buffer, int threads, absl::FunctionRef<Taint()> guess);

void FillWithPoison(Buffer& buffer, int64_t offset, int64_t count, int threads);

// Overwrites the wholly undefined elements, so that results never depend on stale memory. In the
// others it zeroes the undefined nibbles. Guesses keep their bits. Returns the highest taint.
Taint PoisonTainted(ElementType type, std::byte* data, const Taint* taints, int64_t count);
void PoisonTainted(Buffer& buffer);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_POISON_H_
