// The signals, waits and shared accesses of a run, kept so that other orders of them can be tried.
// Every site in it is a global one, and nothing points into a call, so it outlives the calls.
#ifndef SMALTI_INTERP_CHECKS_ORDERS_TRACE_H_
#define SMALTI_INTERP_CHECKS_ORDERS_TRACE_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "interp/machine/device_state.h"
#include "interp/machine/message.h"
#include "interp/machine/observer.h"

namespace smalti::interp {

// A place among an agent's events, within one section of the trace.
struct EventId {
  int32_t agent = -1;
  int32_t index = 0;

  explicit operator bool() const { return agent >= 0; }
};

// Each message has a clock of its own, so that pairs its send with its arrival.
class MessageId {
 public:
  MessageId() = default;
  explicit MessageId(const Message& message) : key_(message.clock.get()), clock_(message.clock) {}

  explicit operator bool() const { return key_ != nullptr; }
  const void* key() const { return key_; }

 private:
  const void* key_ = nullptr;
  std::weak_ptr<const VectorClock> clock_;  // Keeps the address from being used again.
};

struct TracedCall {
  CallId id;
  std::string kernel;
  std::string description;
  ProgramPoint called_at;
  int32_t device = -1;  // As the user numbers them.
};

struct SyncEvent {
  bool is_wait = false;
  bool is_dma = false;
  bool signals_source = false;  // The next event is this DMA's signal of its source semaphore.
  int32_t semaphore = -1;       // This and the next two are a wait's.
  int32_t arrived = 0;          // How many signals its semaphore has had.
  int64_t taken = 0;            // By it and the waits before it.
  uint64_t source = 0;          // Equal for DMAs of the same bytes.
  ProgramPoint at{};
  const TracedCall* call = nullptr;
};

struct TracedArrival {
  int64_t amount = 0;
  EventId sender{};  // Unless it is a message.
  MessageId message{};
  EventId drained{};  // The next wait that left the semaphore at zero.
};

struct TracedSemaphore {
  const BufferSpec* spec = nullptr;  // Null if none of the device's calls has used it.
  int64_t index = 0;
  int64_t initial = 0;
  int64_t taken = 0;
  // Each wait is taken to need every signal that it has seen. That is so where the count is read
  // or a signal lowers it, since the kernel might do something else in another order.
  bool keeps_order = false;
  bool is_ambiguous = false;  // Its signals may arrive in several orders.
  std::optional<CoreId> sender{};
  int64_t last_dma = -1;  // In the sender's numbering.
  std::vector<TracedArrival> arrivals{};
  size_t drained = 0;  // This many of them.
};

struct TracedAccess {
  // A call's entry conflicts with the arrival of anything that is meant for the call.
  enum class Kind : uint8_t { kMemory, kEntry, kArrival };

  Kind kind = Kind::kMemory;
  AccessKind how = AccessKind::kLoad;
  bool writes = false;
  WriteKind write_kind = WriteKind::kPlain;
  const BufferSpec* buffer = nullptr;  // Each buffer has its own.
  const TracedCall* call = nullptr;
  ProgramPoint at{};
  EventId next{};  // The event that follows it, or its DMA's signal; unless it is a message.
  MessageId message{};
  int32_t region = 0;  // Where that starts in `regions`.
};

// One device's part of a section. Only the thread that runs the device writes it.
struct DeviceTrace {
  static constexpr int64_t kMostEvents = int64_t{1} << 17;
  static constexpr size_t kMostAccesses = size_t{1} << 16;

  int32_t AddRegion(const Region& region);
  Region RegionAt(int32_t start) const;
  // By its core and key. `count` is what it holds now.
  int32_t PersistentSemaphore(std::pair<int, int64_t> key, int64_t count);
  void AddArrival(int32_t semaphore, CoreId from, TracedArrival arrival, const SenderInfo* dma);
  // Whether one more event or arrival fits. Once one has not, the rest of the section is left out.
  bool HasRoom() { return !(is_cut_short = is_cut_short || ++size > kMostEvents); }

  std::vector<std::vector<SyncEvent>> cores;
  std::vector<TracedSemaphore> semaphores;
  std::map<std::pair<int, int64_t>, int32_t> persistent;
  std::vector<std::pair<MessageId, EventId>> sends;
  std::vector<TracedAccess> accesses;
  std::vector<int64_t> regions;  // Each is an offset, a rank, and that many sizes and strides.
  std::deque<BufferSpec> buffers;
  std::deque<TracedCall> calls;
  int64_t size = 0;
  bool is_cut_short = false;
  bool lacks_accesses = false;
};

// What lies between two times at which no device was in a call.
struct TraceSection {
  std::vector<DeviceTrace> devices;
  // A collective of XLA's, which the trace does not show, may order some of its calls.
  bool spans_collective = false;
  bool is_unchecked = false;  // A call has had the race check off.
};

class Trace {
 public:
  static constexpr size_t kMostEarlierSections = 4;

  explicit Trace(int32_t devices);

  // Gives each of the call's cores, which must have started, an observer that records it.
  void BeginCall(DeviceState& device_state, bool follows_collective);
  // Every device has begun a call that first waits for all.
  void EnterTogether();
  // For a signal to a persistent semaphore that no open call has. `count` is from before it.
  void NoteArrival(const Message& message, int64_t count);

  // Begins another section, and keeps those whose waits its signals might end.
  void EndSection();
  void DropEarlierSections();

  int32_t device_count() const { return static_cast<int32_t>(core_counts_.size()); }
  const std::deque<TraceSection>& sections() const { return sections_; }

 private:
  DeviceTrace& DeviceOf(int32_t agent) { return sections_.back().devices[agent % device_count()]; }
  std::vector<int32_t> AgentsOf(int32_t device) const;
  EventId Append(int32_t agent, const SyncEvent& event);
  // Makes what the senders have done so far happen before what the waiter does next.
  void Order(std::span<const int32_t> senders, int32_t waiter);

  std::deque<TraceSection> sections_;
  std::vector<int32_t> core_counts_;  // Of each device's latest call.
};

std::unique_ptr<Observer> MakeTraceRecorder(Core& core, DeviceTrace& trace, int32_t agent);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_CHECKS_ORDERS_TRACE_H_
