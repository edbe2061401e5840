// The priorities that a seed gives to devices, or to a device's cores.
#ifndef SMALTI_INTERP_RUNTIME_PRIORITY_H_
#define SMALTI_INTERP_RUNTIME_PRIORITY_H_

#include <cstdint>

#include "interp/base/stable_hash.h"

namespace smalti::interp {

// The lowest runs first. Seed 0 keeps them in order. Each later seed puts another in the lead, and
// shuffles the rest.
constexpr uint64_t RankOf(uint64_t seed, int32_t index, int32_t count) {
  if (seed == 0) return index;
  return seed % count == static_cast<uint64_t>(index) ? 0 : Mix(seed, index) | 1;
}

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_RUNTIME_PRIORITY_H_
