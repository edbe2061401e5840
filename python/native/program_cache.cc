#include "python/native/program_cache.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "interp/plan/plan.h"

namespace smalti::python {
namespace {

// More distinct kernels than one step of a large model runs.
constexpr size_t kCapacity = 256;

struct Slot {
  std::shared_ptr<const interp::Program> program;
  uint64_t last_use;
};

struct Cache {
  std::mutex mutex;
  std::map<std::string, Slot, std::less<>> slots;
  uint64_t clock = 0;
};

}  // namespace

Planned PlanCached(std::string_view digest, std::string_view source, std::string_view name) {
  static Cache& cache = *new Cache;
  // Held while planning, so that devices that miss together plan once.
  const std::scoped_lock lock(cache.mutex);
  if (const auto hit = cache.slots.find(digest); hit != cache.slots.end()) {
    hit->second.last_use = ++cache.clock;
    return hit->second.program;
  }
  Planned planned = interp::Plan(source, name);
  if (const auto* program = std::get_if<0>(&planned)) {
    if (cache.slots.size() == kCapacity) {
      cache.slots.erase(std::ranges::min_element(
          cache.slots, {}, [](const auto& slot) { return slot.second.last_use; }));
    }
    cache.slots.emplace(digest, Slot{.program = *program, .last_use = ++cache.clock});
  }
  return planned;
}

}  // namespace smalti::python
