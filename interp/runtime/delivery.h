// A message's arrival in a running call.
#ifndef SMALTI_INTERP_RUNTIME_DELIVERY_H_
#define SMALTI_INTERP_RUNTIME_DELIVERY_H_

#include <memory>
#include <optional>

#include "interp/machine/core.h"
#include "interp/machine/message.h"

namespace smalti::interp {

// The data of a DMA that has been delivered, still to be copied.
struct PendingWrite {
  Place place;
  std::shared_ptr<Transfer> transfer;

  // It changes no other pending write's source, so devices can do theirs side by side.
  void Copy() const;
};

// Null if the core's kernel has nothing of that layout there.
SemaphoreRef SemaphoreAt(Core& core, const SemaphoreAddress& address);

// For a signal or a DMA. Does all but the copy. Halts the core if its kernel lacks what the message
// addresses.
std::optional<PendingWrite> DeliverMessage(Core& core, const Message& message);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_RUNTIME_DELIVERY_H_
