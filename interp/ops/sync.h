// DMAs and semaphores. A DMA reads its source as it starts. Within a core it also writes at once,
// and otherwise it becomes a message. That is one of the orders that a TPU allows; the race check
// answers for the others.
#ifndef SMALTI_INTERP_OPS_SYNC_H_
#define SMALTI_INTERP_OPS_SYNC_H_

#include <optional>
#include <utility>

#include "interp/machine/observer.h"
#include "interp/machine/program.h"

namespace smalti::interp::ops {

// The core that an op addresses.
struct Peer {
  std::optional<Slot> device;
  std::optional<Slot> core;
  std::optional<Slot> subcore{};
  std::optional<CoreKind> kind{};
};

// These serve indirect DMAs too.
// Null if the ref is outside its array of semaphores.
SemaphoreRef SemaphoreAt(Core& core, Slot slot);
// Signals the semaphore for the data that the ref holds.
void CountMoved(Core& core, SemaphoreRef semaphore, const Ref& moved);
// The part of a DMA's side that is inside its buffer. Tells the observers of any other.
Place Reachable(Core& core, const Ref& ref, const Dims& shape, AccessKind kind);
// The elements of a copy that are inside both buffers.
std::pair<Place, Place> CommonPart(const Ref& source, const Ref& target, Dims shape);
// How a copy writes, as far as other cores can tell.
WriteKind WriteKindOfCopy(const Core& core, const Place& to, const Place& from);

struct DmaStart {
  Slot source;
  Slot target;
  std::optional<Slot> source_semaphore;
  Slot target_semaphore;
  Peer peer;
  void Run(Core& core) const;
};

struct DmaWait {
  Slot semaphore;
  Slot sized_by;
  std::optional<int64_t> bits;  // In place of that ref's.
  void Run(Core& core) const;
};

struct Signal {
  Slot semaphore;
  Slot amount;
  Peer peer;
  void Run(Core& core) const;
};

struct Wait {
  Slot semaphore;
  Slot amount;
  void Run(Core& core) const;
};

struct ReadSemaphore {
  Slot semaphore;
  Slot result;
  bool may_spin;  // It is in a loop that only a change of a semaphore can end.
  void Run(Core& core) const;
};

}  // namespace smalti::interp::ops

#endif  // SMALTI_INTERP_OPS_SYNC_H_
