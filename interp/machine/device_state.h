// What the cores of one device share during one call.
#ifndef SMALTI_INTERP_MACHINE_DEVICE_STATE_H_
#define SMALTI_INTERP_MACHINE_DEVICE_STATE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "interp/base/type_map.h"
#include "interp/machine/call.h"
#include "interp/machine/message.h"
#include "interp/machine/origins.h"
#include "interp/machine/write_claims.h"
#include "interp/memory/buffer.h"
#include "interp/memory/place.h"
#include "interp/memory/vector_clock.h"

namespace smalti::interp {

// A call's place among the devices of its computation, and among its device's calls.
struct DeviceContext {
  std::span<const int32_t> devices{};  // Their numbers, in the mesh's order. Empty for one alone.
  CallId call{};
  uint64_t execution = 0;
  PersistentSemaphores* persistent = nullptr;  // Null if nothing is to outlive the call.
  VectorClock clock{};                         // The device's, as the call begins.

  int32_t device_count() const {
    return devices.empty() ? 1 : static_cast<int32_t>(devices.size());
  }
};

class DeviceState {
 public:
  // Only for operands that are not `known_defined` are the reserved patterns looked for.
  DeviceState(Call& call, DeviceContext context, bool known_defined);
  DeviceState(const DeviceState&) = delete;
  DeviceState& operator=(const DeviceState&) = delete;

  Call& call() const { return call_; }
  const DeviceContext& context() const { return context_; }
  Buffer& array(int index) { return arrays_[index]; }
  Origins& origins() { return origins_; }
  PersistentSemaphores& persistent() {
    return context_.persistent != nullptr ? *context_.persistent : own_persistent_;
  }

  // The vector clocks' entry for a device's core at `index`. One call's cores are all done before
  // the next's start, so they may share numbers.
  int32_t AgentOf(int32_t device, int index) const {
    return index * context_.device_count() + device;
  }
  // By a CoreName's number. Null if that core does not run the kernel.
  Core* Find(int32_t number) const;
  // As the user knows it; negative if there is no other.
  int16_t NumberOf(int32_t device) const;
  // The same point, with a site that stays valid after the call.
  ProgramPoint WithGlobalSite(ProgramPoint point);

  // Gives every value and DMA payload that points into the place its own copy, except `spared`'s
  // slots if they are exactly the place's elements.
  void PrepareWrite(const Place& place, const Core* writer, std::span<const Slot> spared);
  // Fills the transfer's payload. An array lends its memory, until EndLoans.
  void Pack(const std::shared_ptr<Transfer>& transfer, const Place& source, bool may_lend);
  void EndLoans();

  // Gives such operands their poison, where speculative cores have not written them. Before any
  // other core runs.
  void FillUnfilled();
  // Hands the results over, with the reserved pattern for what is undefined; or else for all.
  void FinishResults(bool defined);

  // For an observer whose instances on all the cores keep one record.
  template <typename Record>
  Record& Common() {
    return common_.Get<Record>();
  }

  WriteClaims* claims = nullptr;  // Only for a speculative core's.
  std::vector<Core*> cores;
  std::vector<Message> outbox;
  Epoch entry;  // A clock that covers this happens after the call's start.

 private:
  Call& call_;
  DeviceContext context_;
  std::vector<Buffer> arrays_;
  Origins origins_;
  PersistentSemaphores own_persistent_;
  std::vector<std::shared_ptr<Transfer>> loans_;
  absl::flat_hash_map<SiteId, SiteId> global_sites_;
  TypeMap common_;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_DEVICE_STATE_H_
