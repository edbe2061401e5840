#include "python/native/process/program_cache.h"

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <string>
#include <tuple>

#include "absl/container/flat_hash_map.h"

namespace smalti::python {
namespace {

// More distinct kernels than one step of a large model runs.
constexpr size_t kCapacity = 256;

using Key = std::tuple<std::string, const Chip*, bool, bool, bool>;

struct Slot {
  std::shared_ptr<const interp::Program> program;
  uint64_t last_use;
};

struct Cache {
  std::mutex mutex;
  absl::flat_hash_map<Key, Slot> slots;
  uint64_t clock = 0;
};

}  // namespace

interp::Planned PlanCached(std::string_view digest, std::string_view source, std::string_view name,
                           const Chip& chip, PlanVariant variant) {
  const auto [timed, debugged, counted] = variant;
  const Key key(digest, &chip, timed, debugged, counted);
  static Cache& cache = *new Cache;
  // Held while planning, so that devices that miss together plan once.
  const std::scoped_lock lock(cache.mutex);
  if (const auto hit = cache.slots.find(key); hit != cache.slots.end()) {
    hit->second.last_use = ++cache.clock;
    return hit->second.program;
  }
  interp::Planned planned =
      interp::Plan(source, name,
                   {.figures = timed ? chip.figures : nullptr,
                    .chip = debugged ? nullptr : &chip,
                    .instrumentation = debugged ? interp::Instrumentation::kDebugging
                                                : interp::Instrumentation::kNone,
                    .counts_blocks = counted});
  if (const auto* program = std::get_if<0>(&planned)) {
    if (cache.slots.size() == kCapacity) {
      cache.slots.erase(std::ranges::min_element(
          cache.slots, {}, [](const auto& slot) { return slot.second.last_use; }));
    }
    cache.slots.emplace(key, Slot{.program = *program, .last_use = ++cache.clock});
  }
  return planned;
}

}  // namespace smalti::python
