// What a core announces as it runs. Checks listen to these; the core is safe without any.
#ifndef SMALTI_INTERP_MACHINE_OBSERVER_H_
#define SMALTI_INTERP_MACHINE_OBSERVER_H_

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "interp/base/dims.h"
#include "interp/machine/fault.h"
#include "interp/machine/message.h"
#include "interp/memory/buffer.h"
#include "interp/memory/ref.h"
#include "interp/memory/region.h"
#include "interp/memory/taint.h"

namespace smalti::interp {

// Some writes give the same result in any order.
enum class WriteKind : uint8_t {
  kPlain,
  kAdds,     // To each element in one step.
  kRepeats,  // It writes what is there already. Only a SparseCore's DMAs are told apart so.
};

struct Access {
  Buffer* buffer = nullptr;
  Region region;
  AccessKind kind = AccessKind::kLoad;
  bool writes = false;
  WriteKind write_kind = WriteKind::kPlain;
};

struct SemaphoreRef {
  Buffer* buffer = nullptr;
  int64_t index = 0;

  explicit operator bool() const { return buffer != nullptr; }
  Semaphore& operator*() const { return buffer->semaphore(index); }
  Semaphore* operator->() const { return &**this; }
};

// Where a gather's rows come from.
struct GatheredRows {
  Region row;  // Without its offset.
  std::vector<int64_t> offsets;
};

struct Dma {
  Access source;
  Access target;
  SemaphoreRef source_semaphore;  // Only a remote DMA has one.
  SemaphoreRef target_semaphore;
  // Null for a copy within the core. Otherwise the target and its semaphore are this core's own
  // counterparts of the ones that are meant.
  Message* message = nullptr;
  // An indirect DMA is mostly announced row by row. Its first row has the offsets, if they are in a
  // ref.
  bool is_later_row = false;
  bool repeats_target = false;  // An earlier row has had it.
  const Access* offsets = nullptr;
  // Set if a gather is announced as one. Then the source's region only lies around these.
  std::shared_ptr<const GatheredRows> gathered{};
  PipelineRole pipeline = PipelineRole::kNone;  // If it moves a block of a pipeline's window.
};

enum class LoopEvent : uint8_t { kEnter, kNextIteration, kLeave };

class Observer {
 public:
  virtual ~Observer() = default;

  virtual void OnStart() {}
  virtual void OnGridStep() {}
  // Only in a program that is planned for timing, once the segment's work is done.
  virtual void OnSegment(int32_t /*segment*/) {}
  // Only for a loop whose iterations are promised to be independent.
  virtual void OnIndependentLoop(LoopEvent /*event*/) {}
  // A window is filled from `block` of its array, or written back to it.
  virtual void OnWindowMove(const WindowPlan& /*window*/, const Place& /*block*/,
                            bool /*fetches*/) {}
  // After every core's last write-back, when the results are final. Not if one has halted.
  virtual void OnEnd() {}

  virtual void OnSend(Message& /*message*/) {}
  // Before it takes effect. A signal has no target, and a receipt no semaphore either.
  virtual void OnArrival(const Message& /*message*/, const Access* /*target*/,
                         SemaphoreRef /*semaphore*/) {}
  // A wait takes some of another core's signal or DMA, and so happens after it.
  virtual void OnAcquire(SemaphoreRef /*semaphore*/, const Credit& /*credit*/) {}
  virtual void OnSemaphoreRead(SemaphoreRef /*semaphore*/) {}
  // A scratch or scoped buffer's life ends.
  virtual void OnFree(Buffer& /*buffer*/) {}

  virtual void OnFault(const Fault& /*fault*/) {}
};

// The frequent events, which cost nothing for an observer that is not also one of these.
class AccessObserver {
 public:
  virtual ~AccessObserver() = default;

  // Before the access, and only where its buffer is watched. DMAs are announced whole.
  virtual void OnAccess(const Access& /*access*/) {}
  virtual void OnDmaStart(const Dma& /*dma*/) {}
  virtual void OnSignal(SemaphoreRef /*semaphore*/, int64_t /*amount*/) {}
  // After the amount has been taken.
  virtual void OnWait(SemaphoreRef /*semaphore*/, int64_t /*amount*/) {}
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_OBSERVER_H_
