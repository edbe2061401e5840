// The DMAs in flight on one device, by buffer and by the semaphore that will tell of their end.
#ifndef SMALTI_INTERP_CHECKS_IN_FLIGHT_DMAS_H_
#define SMALTI_INTERP_CHECKS_IN_FLIGHT_DMAS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "interp/machine/message.h"
#include "interp/machine/observer.h"
#include "interp/memory/region.h"
#include "interp/memory/runs.h"

namespace smalti::interp {

// A ref's elements, kept for the wording alone.
class RefRange {
 public:
  explicit RefRange(const Access& access)
      : buffer_(access.buffer->spec), first_(access.region.offset), last_(access.region.last()) {}
  // Of another call's ref.
  explicit RefRange(std::string text)
      : text_(std::make_shared<const std::string>(std::move(text))) {}

  void Include(const Access& access);
  // Without the trailing axes that it covers wholly: stage[0]
  std::string Describe() const;

 private:
  const BufferSpec* buffer_ = nullptr;
  int64_t first_ = 0;
  int64_t last_ = 0;
  std::shared_ptr<const std::string> text_;
};

// What either side knows of a DMA between cores.
struct RemoteDma {
  CoreId peer{};
  CallId sender_call{};
  SenderInfo sender{};
  int64_t amount = 0;
  // On the target's side, a wait that has seen it end unless a later DMA has overtaken it.
  Epoch likely_completed{};
  // On the source's side, the target's wait that has seen it end.
  Epoch completed{};
};

// The other side of a DMA within a core.
struct OtherSide {
  Buffer* buffer = nullptr;  // Null if it is not known.
  Region region{};
  bool is_exact = true;  // Otherwise the region only lies around those of merged DMAs.
  std::shared_ptr<const GatheredRows> gathered{};
};

// Whether each element of a DMA's `region` is known to have one of its own on the other side.
bool IsOneToOne(const Buffer& buffer, const Region& region, const OtherSide& other);
// If so, those of `part`.
DenseRuns CounterpartOf(const DenseRuns& part, const Region& region, const OtherSide& other);

// One side of a DMA in flight.
struct InFlightDma {
  Region region;
  bool writes;
  ProgramPoint started;
  SemaphoreRef semaphore;
  RefRange source;
  RefRange target;
  int64_t number;                       // Counts the device's DMAs.
  bool merged = false;                  // It stands for later DMAs of its line too.
  std::shared_ptr<RemoteDma> remote{};  // Null within a core.
  WriteKind write_kind = WriteKind::kPlain;
  OtherSide other{};
};

class InFlightDmas {
 public:
  // Unless it can be merged into one that `dma` repeats or continues.
  void Add(Buffer& buffer, InFlightDma&& in_flight, const Dma* dma);
  void ForEachConflict(const Access& access,
                       absl::FunctionRef<void(const InFlightDma&, const Hull&)> visit);
  void ForEachOn(SemaphoreRef semaphore,
                 absl::FunctionRef<void(Buffer&, const InFlightDma&)> visit);
  void Remove(SemaphoreRef semaphore);
  // For a wait that has left the semaphore above zero.
  void NotePartialWait(SemaphoreRef semaphore, int64_t amount, Epoch now);

 private:
  struct Entry {
    Bounds bounds;
    InFlightDma dma;
  };
  using ByOffset = std::multimap<int64_t, Entry>;

  // Those of one buffer and direction, by their first offset.
  struct RegionIndex {
    ByOffset by_offset;
    int64_t longest = 0;
  };

  struct Handle {
    Buffer* buffer;
    RegionIndex* index;
    Hull* hull;  // The buffer's, around that index.
    ByOffset::iterator entry;

    InFlightDma& dma() const { return entry->second.dma; }
  };

  // What one semaphore stands for, since it was last zero.
  struct SemaphoreGroup {
    std::vector<Handle> handles;
    bool has_one_sender = true;  // All are arrivals from one other core.
    int64_t unexplained = 0;     // What the waits have taken, less the first `covered` DMAs.
    size_t covered = 0;
    size_t likely_completed = 0;
  };

  static bool TryMerge(RegionIndex& index, const InFlightDma& in_flight, const Bounds& bounds,
                       const Dma& dma);
  static bool WaitedForEarlierSends(const SemaphoreGroup& group);

  absl::node_hash_map<Buffer*, std::pair<RegionIndex, RegionIndex>>
      indices_;  // Reads, then writes.
  absl::node_hash_map<const Semaphore*, SemaphoreGroup> groups_;
  std::vector<ByOffset::node_type> spare_nodes_;  // Allocating would take much of a DMA's time.
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_IN_FLIGHT_DMAS_H_
