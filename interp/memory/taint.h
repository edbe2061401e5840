// What is undefined in one element, and why.
//
// The low byte has a bit for each undefined nibble, because kernels pack narrow values into words
// and mask the halves apart. The high byte names the origin. Zero is a defined element.
#ifndef SMALTI_INTERP_MEMORY_TAINT_H_
#define SMALTI_INTERP_MEMORY_TAINT_H_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>

#include "interp/base/element_type.h"

namespace smalti::interp {

using Taint = uint16_t;
using OriginId = uint8_t;

inline constexpr Taint kAllNibbles = 0xFF;

constexpr Taint TaintFrom(OriginId origin) { return origin << 8 | kAllNibbles; }
constexpr OriginId OriginOf(Taint taint) { return taint >> 8; }
constexpr Taint NibblesOf(ElementType type) { return (1 << (BitsOf(type) + 3) / 4) - 1; }

// That an operand is undefined is only a guess from its bits, which real data may have too. So a
// guess never changes a value, and what is known to be undefined is tracked as if there were none.
// Guesses have the origins from 1 up to this one.
inline constexpr OriginId kLastGuess = 63;

constexpr bool IsGuess(Taint taint) {
  return static_cast<Taint>(taint - (1 << 8)) < kLastGuess << 8;
}
constexpr Taint WithoutGuess(Taint taint) { return IsGuess(taint) ? 0 : taint; }
// `taint`, unless it is a guess and `other` is known.
constexpr Taint YieldingTo(Taint other, Taint taint) {
  return WithoutGuess(other) != 0 ? WithoutGuess(taint) : taint;
}

// Arithmetic spreads one undefined bit over the whole element.
constexpr Taint Smeared(Taint taint) { return taint == 0 ? 0 : taint | kAllNibbles; }

constexpr Taint WithNibbles(Taint taint, unsigned nibbles) {
  nibbles &= kAllNibbles;
  return nibbles == 0 ? 0 : (taint & ~kAllNibbles) | nibbles;
}

// Of two origins the higher wins; the more severe kinds have the higher numbers.
constexpr Taint Merged(Taint a, Taint b) {
  return std::max(a, b) | ((YieldingTo(b, a) | YieldingTo(a, b)) & kAllNibbles);
}

// Of an element that a mask, a condition or an index has picked.
constexpr Taint Picked(Taint choice, Taint element) {
  return YieldingTo(element, choice) != 0 ? Smeared(choice) : element;
}

// Between the stored form and the lane form of an element.
constexpr Taint WidenedTaint(ElementType type, Taint taint) {
  if (BitsOf(type) == 32) return taint;
  const Taint nibbles = NibblesOf(type);
  if ((taint & nibbles) == 0) return 0;
  if (IsFloat(type)) return Smeared(taint);
  const bool sign_undefined = (taint & (nibbles + 1) / 2) != 0;
  return WithNibbles(taint, sign_undefined ? taint | ~nibbles : taint & nibbles);
}

constexpr Taint NarrowedTaint(ElementType type, Taint taint) {
  if (IsFloat(type) && BitsOf(type) < 32) return Smeared(taint);
  return WithNibbles(taint, taint & NibblesOf(type));
}

// The taint that all of `count` >= 1 elements have, if there is one.
inline std::optional<Taint> UniformTaint(const Taint* taints, int64_t count) {
  if (std::memcmp(taints, taints + 1, (count - 1) * sizeof(Taint)) != 0) return std::nullopt;
  return *taints;
}

inline bool AnyTaint(const Taint* taints, int64_t count) {
  return count > 0 && (*taints != 0 || !UniformTaint(taints, count));
}

inline Taint HighestTaint(const Taint* taints, int64_t count) {
  Taint highest = 0;
  for (int64_t i = 0; i < count; ++i) highest = std::max(highest, taints[i]);
  return highest;
}

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_TAINT_H_
