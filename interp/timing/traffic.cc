// Counts the bytes that pass between HBM and each ref: those that a core had fetched before, and
// those that it overwrites or leaves without having loaded or sent them.
#include <bit>
#include <map>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "interp/memory/strided.h"
#include "interp/timing/observers.h"
#include "interp/timing/profile.h"

namespace smalti::interp {

namespace {

// A bit for each element of a buffer.
class Marks {
 public:
  // Returns how many of the region's elements had been marked.
  int64_t Set(const Buffer& buffer, const Region& region, bool marked) {
    if (region.empty() || (words_.empty() && !marked)) return 0;
    words_.resize(CeilDiv(buffer.size, kBits));
    int64_t before = 0;
    ForEachRow(region.shape, region.strides, region.strides, [&](const RowPair& row) {
      const int64_t run = row.a_step == 1 ? row.count : 1;
      for (int64_t i = 0; i < row.count; i += run)
        before += SetRun(region.offset + row.a + i * row.a_step, run, marked);
    });
    return before;
  }

  int64_t Clear() {
    int64_t before = 0;
    for (uint64_t& word : words_) before += std::popcount(std::exchange(word, 0));
    return before;
  }

 private:
  static constexpr int64_t kBits = 64;

  int64_t SetRun(int64_t begin, int64_t count, bool marked) {
    int64_t before = 0;
    for (const int64_t end = begin + count; begin < end;) {
      const int64_t bits = std::min(end - begin, kBits - begin % kBits);
      const uint64_t mask = ~uint64_t{0} >> (kBits - bits) << begin % kBits;
      uint64_t& word = words_[begin / kBits];
      before += std::popcount(word & mask);
      word = marked ? word | mask : word & ~mask;
      begin += bits;
    }
    return before;
  }

  std::vector<uint64_t> words_;
};

// The device's cores share these.
struct Fetched {
  absl::node_hash_map<const Buffer*, Marks> of_array;
};

class TrafficCounter : public Observer, public AccessObserver {
 public:
  explicit TrafficCounter(Core& core)
      : core_(core), fetched_(core.device_state().Common<Fetched>()) {}

  void OnWindowMove(const WindowPlan& window, const Place& block, bool fetches) override {
    int number = 0;
    while (&core_.program().windows[number] != &window) ++number;
    Buffer& buffer = core_.window(number).buffer();
    if (!fetches) {
      TrafficOf(buffer).written += Bytes(buffer, Product(block.region.shape));
      return;
    }
    OnFree(buffer);
    const Region filled{.shape = block.region.shape, .strides = DenseStrides(window.spec.shape)};
    NoteFetch(*block.buffer, block.region, buffer, filled);
  }

  void OnDmaStart(const Dma& dma) override {
    const auto& [source, target] = std::tie(dma.source, dma.target);
    OnAccess(source);
    if (dma.offsets != nullptr) OnAccess(*dma.offsets);
    const bool from_hbm = source.buffer->spec->space == Space::kHbm;
    if (dma.message != nullptr) return;
    if (target.buffer->spec->space == Space::kHbm) {
      TrafficOf(*source.buffer).written += Bytes(*source.buffer, Product(source.region.shape));
    } else if (from_hbm) {
      NoteFetch(*source.buffer, source.region, *target.buffer, target.region);
    }
  }

  void OnAccess(const Access& access) override {
    const auto unread = unread_.find(access.buffer);
    if (unread == unread_.end() || access.kind == AccessKind::kFetch) return;
    const int64_t marked = unread->second.Set(*access.buffer, access.region, false);
    if (access.writes) TrafficOf(*access.buffer).never_read += Bytes(*access.buffer, marked);
  }

  void OnFree(Buffer& buffer) override {
    if (const auto unread = unread_.find(&buffer); unread != unread_.end())
      TrafficOf(buffer).never_read += Bytes(buffer, unread->second.Clear());
  }

  void OnEnd() override {
    for (auto& [buffer, marks] : unread_) OnFree(*buffer);
  }

 private:
  static int64_t Bytes(const Buffer& buffer, int64_t elements) {
    return elements * BitsOf(buffer.spec->type) / 8;
  }
  Traffic& TrafficOf(const Buffer& buffer) {
    return core_.options().timing->profile.traffic[buffer.spec->name];
  }

  void NoteFetch(const Buffer& array, const Region& read, Buffer& near, const Region& filled) {
    const auto [unread, is_new] = unread_.try_emplace(&near);
    if (is_new) ++near.watchers;
    Traffic& traffic = TrafficOf(near);
    traffic.fetched += Bytes(array, Product(read.shape));
    traffic.fetched_again += Bytes(array, fetched_.of_array[&array].Set(array, read, true));
    traffic.never_read += Bytes(near, unread->second.Set(near, filled, true));
  }

  Core& core_;
  Fetched& fetched_;
  absl::node_hash_map<Buffer*, Marks> unread_;
};

}  // namespace

std::unique_ptr<Observer> MakeTrafficCounter(Core& core) {
  return std::make_unique<TrafficCounter>(core);
}

}  // namespace smalti::interp
