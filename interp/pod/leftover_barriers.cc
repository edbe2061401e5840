#include "interp/pod/leftover_barriers.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "interp/diagnostics/acceptance.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

void BarrierUsers::Note(DeviceState& device_state) {
  const Program& program = device_state.call().program();
  const RunOptions& options = device_state.call().options();
  const auto is_barrier = [](const LocalPlan& local) { return local.spec.role == Role::kBarrier; };
  if (std::ranges::none_of(program.locals, is_barrier)) return;
  const int64_t key = BarrierKey(program.collective_id);
  by_key_.erase(key);
  if (!Has(options.checks, FindingKind::kSemaphoreLeak)) return;
  by_key_.emplace(key, User{program.signature.name, program.collective_id,
                            device_state.WithGlobalSite({}), options.accepted});
}

void BarrierUsers::ReportLeftovers(const PersistentSemaphores& semaphores, int32_t device,
                                   std::vector<Finding>& findings) const {
  for (const auto& [key, semaphore] : semaphores) {
    const auto found = by_key_.find(key.second);
    if (semaphore.count == 0 || found == by_key_.end()) continue;
    const User& user = found->second;
    Finding finding{
        .kind = FindingKind::kSemaphoreLeak,
        .kernel = user.kernel,
        .message = absl::StrCat("the barrier semaphore of device ", device, " still holds ",
                                semaphore.count, " when the program ends"),
        .context = {absl::StrCat("in kernel `", user.kernel, "`, with collective_id ",
                                 user.collective_id)},
        .notes = {"on a TPU, this lets a later barrier with that collective_id open early"},
        .help = "have each device wait for as much as its peers signal it",
        .device = device};
    if (semaphore.last_signal.happened())
      AddLabel(finding, semaphore.last_signal, "the last signal");
    if (semaphore.last_wait.happened())
      AddLabel(finding, semaphore.last_wait, "the last wait on it that ended");
    AddLabel(finding, user.called_at, "the kernel is called here");
    finding.accepted_because = ReasonToAccept(finding, user.accepted).value_or("");
    findings.push_back(std::move(finding));
  }
}

}  // namespace smalti::interp
