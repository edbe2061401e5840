// Vector clocks. Each core ticks when it sends a message, and a wait joins the sender's clock. An
// access happens before another if the later one's clock covers the earlier one's epoch.
#ifndef SMALTI_INTERP_MEMORY_VECTOR_CLOCK_H_
#define SMALTI_INTERP_MEMORY_VECTOR_CLOCK_H_

#include <algorithm>
#include <cstdint>
#include <vector>

namespace smalti::interp {

// A time on one core. Times count from 1.
struct Epoch {
  int32_t agent = 0;
  uint32_t time = 0;
};

struct VectorClock {
  std::vector<uint32_t> times;  // Agents past the end are at 0.

  uint32_t At(int32_t agent) const { return agent < std::ssize(times) ? times[agent] : 0; }
  // False for an epoch that was never set.
  bool Covers(Epoch epoch) const { return epoch.time != 0 && At(epoch.agent) >= epoch.time; }

  void Tick(int32_t agent) {
    if (agent >= std::ssize(times)) times.resize(agent + 1);
    ++times[agent];
  }
  void Join(const VectorClock& other) {
    if (other.times.size() > times.size()) times.resize(other.times.size());
    std::ranges::transform(other.times, times, times.begin(), std::ranges::max);
  }
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MEMORY_VECTOR_CLOCK_H_
