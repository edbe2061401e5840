#include "interp/checks/cross_call_dmas.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace smalti::interp {

namespace {

// Tells an array again. Its first bytes guard against another that has taken its place.
struct ArrayIdentity {
  const std::byte* data;
  uint64_t layout;
  std::vector<std::byte> sample;

  bool operator==(const ArrayIdentity&) const = default;
};

struct SavedDma {
  ArrayIdentity array;
  InFlightDma in_flight;
};

ArrayIdentity IdentityOf(const Buffer& array, const Region& region) {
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

void SaveCrossCallDmas(Core& core, InFlightDmas& dmas_in_flight) {
  ForEachPassed(core, [&](SemaphoreRef semaphore) {
    std::vector<SavedDma> carried;
    dmas_in_flight.ForEachOn(semaphore, [&](Buffer& buffer, const InFlightDma& in_flight) {
      if (core.AddressOf(buffer).kind != BufferAddress::Kind::kArray) return;
      InFlightDma& kept =
          carried.emplace_back(SavedDma{IdentityOf(buffer, in_flight.region), in_flight}).in_flight;
      kept.started = core.device_state().WithGlobalSite(in_flight.started);
      kept.source = RefRange(in_flight.source.Describe());
      kept.target = RefRange(in_flight.target.Describe());
      kept.number = -1;
      kept.other = {};
    });
    semaphore->carried = std::make_shared<const std::vector<SavedDma>>(std::move(carried));
  });
}

void RestoreCrossCallDmas(Core& core, InFlightDmas& dmas_in_flight) {
  ForEachPassed(core, [&](SemaphoreRef semaphore) {
    const auto all = std::static_pointer_cast<const std::vector<SavedDma>>(
        std::exchange(semaphore->carried, nullptr));
    if (all == nullptr) return;
    for (SavedDma carried : *all) {
      for (int i = 0; i < std::ssize(core.program().arrays); ++i) {
        Buffer& array = core.array(i);
        if (!core.program().arrays[i].operand ||
            IdentityOf(array, carried.in_flight.region) != carried.array)
          continue;
        carried.in_flight.semaphore = semaphore;
        dmas_in_flight.Add(array, InFlightDma(carried.in_flight), nullptr);
      }
    }
  });
}

}  // namespace smalti::interp
