// What one core sends another: a signal, or a DMA with its data. A message holds no pointer into
// its target, so it can wait for that, or go to another process.
#ifndef SMALTI_INTERP_MACHINE_MESSAGE_H_
#define SMALTI_INTERP_MACHINE_MESSAGE_H_

#include <algorithm>
#include <compare>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "interp/base/program_point.h"
#include "interp/memory/buffer.h"
#include "interp/memory/place.h"
#include "interp/memory/storage.h"
#include "interp/memory/vector_clock.h"

namespace smalti::interp {

struct CoreId {
  int32_t device = 0;  // Its place in the mesh.
  int32_t core = 0;    // A CoreName's number.

  auto operator<=>(const CoreId&) const = default;
};

// A TPU addresses a peer's buffer by where its own lies. Here, that is its place in the kernel.
struct BufferAddress {
  enum class Kind : uint8_t { kArray, kWindow, kLocal };

  Kind kind = Kind::kLocal;
  int32_t index = 0;
  uint64_t layout = 0;  // A hash of the space, type and shape, which the peer's must share.

  bool operator==(const BufferAddress&) const = default;
};

uint64_t LayoutOf(const BufferSpec& buffer);

struct SemaphoreAddress {
  BufferAddress buffer{};
  int64_t index = 0;
  int64_t key = 0;  // Among the persistent ones; 0 if it is not one.

  bool is_barrier() const { return key < 0; }
  bool IsSame(const SemaphoreAddress& other) const {
    return key != 0 ? key == other.key : buffer == other.buffer && index == other.index;
  }
};

// A DMA's data, as it was when the DMA started.
struct DmaPayload : Elements {
  int element_bytes = 0;
  Dims shape;
  Storage own_data;
  Storage own_taints;
  Buffer* lender = nullptr;  // Unless null, `data` still points into this.

  // Dense and uninitialised.
  void Allocate(bool tainted);
  void Detach();
};

// What the race check knows of a DMA on the sender's side.
struct SenderInfo {
  int64_t number = 0;  // Counts the sender's DMAs.
  // The sender's earlier DMAs to this core whose sends it had not waited for, in order; and whether
  // there were too many to list.
  std::vector<int64_t> unwaited;
  bool many_unwaited = false;
  std::string source;
  bool wants_ack = false;
  ProgramPoint stray_signal;  // Another call's signal that ended the sender's wait on its barrier.

  bool LeftUnwaited(int64_t earlier) const {
    return many_unwaited || std::ranges::binary_search(unwaited, earlier);
  }
};

struct Transfer {
  BufferAddress buffer;
  // These lack their buffer. `filled` is less than `written` if the source runs into its padding.
  Place written;
  Place filled;
  DmaPayload payload;
  SenderInfo sender;
};

struct Message {
  enum class Kind : uint8_t {
    kSignal,  // With a transfer, the end of a DMA.
    kAck,     // Tells the race check of DMA number `amount` that it had ended by `completed`.
  };

  Kind kind = Kind::kSignal;
  CoreId from{};
  CoreId to{};
  CallId call{};
  ProgramPoint sent{};  // With a global site.
  std::shared_ptr<const VectorClock> clock{};
  // The target device's time, in the sender's vector clock when its call began.
  uint32_t known_at_entry = 0;
  SemaphoreAddress semaphore{};
  int64_t amount = 0;
  std::shared_ptr<Transfer> transfer{};
  Epoch completed{};
  double arrives_at = 0;  // Under timing, in the chip's seconds since the call began.
  bool is_reported = false;

  Credit AsCredit() const { return {.amount = amount, .clock = clock, .sent = sent, .call = call}; }
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_MESSAGE_H_
