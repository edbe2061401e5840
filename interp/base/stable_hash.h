// A hash that is the same in every process, as Abseil's on purpose is not.
#ifndef SMALTI_INTERP_BASE_STABLE_HASH_H_
#define SMALTI_INTERP_BASE_STABLE_HASH_H_

#include <cstdint>
#include <string_view>

namespace smalti::interp {

// SplitMix64, by Steele, Lea and Flood: a counter, and a function that scrambles it.
namespace split_mix {

inline constexpr uint64_t kIncrement = 0x9E3779B97F4A7C15;

constexpr uint64_t Scramble(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

}  // namespace split_mix

constexpr uint64_t Mix(uint64_t state, uint64_t value) {
  return split_mix::Scramble((state + split_mix::kIncrement) * 0xBF58476D1CE4E5B9 + value);
}

constexpr uint64_t MixBytes(uint64_t state, std::string_view bytes) {
  for (const char byte : bytes) state = Mix(state, static_cast<unsigned char>(byte));
  return state;
}

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_BASE_STABLE_HASH_H_
