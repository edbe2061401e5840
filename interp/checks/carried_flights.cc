#include "interp/checks/carried_flights.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace smalti::interp {

namespace {

// Tells an array again. Its first bytes guard against another that has taken its place.
struct Whereabouts {
  const std::byte* data;
  uint64_t layout;
  std::vector<std::byte> sample;

  bool operator==(const Whereabouts&) const = default;
};

struct Carried {
  Whereabouts array;
  Flight flight;
};

Whereabouts WhereaboutsOf(const Buffer& array, const Region& region) {
  constexpr int64_t kSampled = 32;
  BufferSpec spec = *array.spec;
  spec.space = Space::kHbm;  // Two calls may spell it differently.
  const int64_t first = std::min(region.offset, array.size);
  const int64_t end = std::min(
      first + (region.contiguous() ? std::min(kSampled, Product(region.shape)) : 1), array.size);
  return {.data = array.data,
          .layout = LayoutOf(spec),
          .sample = {array.data + first * array.element_bytes(),
                     array.data + end * array.element_bytes()}};
}

void ForEachPassed(Core& core, absl::FunctionRef<void(SemaphoreRef)> visit) {
  for (int local = 0; local < std::ssize(core.program().locals); ++local) {
    if (!core.program().locals[local].keys) continue;
    Buffer& semaphores = core.local(local);
    for (int64_t i = 0; i < semaphores.size; ++i) visit({.buffer = &semaphores, .index = i});
  }
}

}  // namespace

void CarryFlights(Core& core, Flights& flights) {
  ForEachPassed(core, [&](SemaphoreRef semaphore) {
    std::vector<Carried> carried;
    flights.ForEachOn(semaphore, [&](Buffer& buffer, const Flight& flight) {
      if (core.AddressOf(buffer).kind != BufferAddress::Kind::kArray) return;
      Flight& kept =
          carried.emplace_back(Carried{WhereaboutsOf(buffer, flight.region), flight}).flight;
      kept.started = core.team().Portable(flight.started);
      kept.source = RefRange(flight.source.Describe());
      kept.target = RefRange(flight.target.Describe());
      kept.number = -1;
    });
    semaphore->carried = std::make_shared<const std::vector<Carried>>(std::move(carried));
  });
}

void ResumeCarriedFlights(Core& core, Flights& flights) {
  ForEachPassed(core, [&](SemaphoreRef semaphore) {
    const auto all = std::static_pointer_cast<const std::vector<Carried>>(
        std::exchange(semaphore->carried, nullptr));
    if (all == nullptr) return;
    for (Carried carried : *all) {
      for (int i = 0; i < std::ssize(core.program().arrays); ++i) {
        Buffer& array = core.array(i);
        if (!core.program().arrays[i].operand ||
            WhereaboutsOf(array, carried.flight.region) != carried.array)
          continue;
        carried.flight.semaphore = semaphore;
        flights.Add(array, carried.flight, nullptr);
      }
    }
  });
}

}  // namespace smalti::interp
