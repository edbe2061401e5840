// A hash that is the same in every process, as Abseil's on purpose is not.
#ifndef SMALTI_INTERP_EXEC_MIX_H_
#define SMALTI_INTERP_EXEC_MIX_H_

#include <cstdint>
#include <string_view>

namespace smalti::interp {

// With SplitMix64's constants.
constexpr uint64_t Mix(uint64_t state, uint64_t value) {
  uint64_t bits = (state + 0x9E3779B97F4A7C15) * 0xBF58476D1CE4E5B9 + value;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

constexpr uint64_t MixBytes(uint64_t state, std::string_view bytes) {
  for (const char byte : bytes) state = Mix(state, static_cast<unsigned char>(byte));
  return state;
}

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_EXEC_MIX_H_
