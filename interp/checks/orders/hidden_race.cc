#include "interp/checks/orders/hidden_race.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "interp/base/global_site.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

const char* LabelOf(const TracedAccess& access) {
  switch (access.how) {
    case AccessKind::kDmaSource:
      return "read, by this DMA";
    case AccessKind::kDmaTarget:
      return "write, by this DMA";
    case AccessKind::kFetch:
      return access.writes ? "the block moves" : "the pipeline fetches a block";
    case AccessKind::kWriteBack:
      return "the pipeline writes a block back";
    default:
      return access.writes ? "write" : "read";
  }
}

void AddAccesses(Finding& finding, const HiddenRace& race) {
  const TracedAccess& earlier = *race.earlier.traced;
  const TracedAccess& later = *race.later.traced;
  const Hull overlap = *FindOverlap(race.earlier.region(), race.later.region());
  finding.message =
      absl::StrCat(Quoted(*later.buffer), " may be ", later.writes ? "overwritten" : "read",
                   " while it is still being ", earlier.writes ? "written" : "read");
  finding.context.push_back("both accesses cover " +
                            DescribeRange(*later.buffer, overlap.first, overlap.last));
  AddLabel(finding, later.at, LabelOf(later));
  AddLabel(finding, earlier.at, LabelOf(earlier));
  finding.notes.emplace_back(
      earlier.writes && later.writes
          ? "on a TPU, either write could land last"
          : "on a TPU, the read could see the old data, the new, or a mixture");
}

void AddEarlyArrival(Finding& finding, const TracedAccess& arrival) {
  const bool is_dma = arrival.how == AccessKind::kDmaTarget;
  finding.message =
      absl::StrCat(is_dma ? "a DMA" : "a signal", " from ", DescribeCore(arrival.at.device, -1),
                   " may reach ", Quoted(*arrival.buffer), " before ",
                   DescribeCore(arrival.call->device, -1), " has entered the kernel");
  AddLabel(finding, arrival.at, is_dma ? "started too soon" : "sent too soon");
  finding.notes.push_back(absl::StrCat("on a TPU, the ", is_dma ? "memory" : "semaphore",
                                       " may still belong to whatever runs before the kernel"));
}

std::string HelpFor(const SyncGraph& graph, const WrongPairing& pairing, const BufferSpec& spec) {
  const SyncGraph::Event& early = graph.events[pairing.early];
  const SyncGraph::Event& late = graph.events[pairing.late];
  const bool is_barrier = spec.role == Role::kBarrier;
  if (is_barrier && early.traced->call->id != late.traced->call->id) {
    const bool is_peer_in_both =
        std::ranges::any_of(graph.semaphores[early.semaphore].signals, [&](Position signal) {
          const SyncGraph::Event& other = graph.events[signal];
          return other.agent == early.agent && other.traced->call->id == late.traced->call->id;
        });
    return is_peer_in_both ? "give the calls different collective_ids; or follow the barrier with "
                             "a second one among the same peers, on a semaphore of the kernel's own"
                           : "calls that meet different peers need different collective_ids";
  }
  if (early.agent == late.agent)
    return "give DMAs that may be in flight together their own receive semaphores";
  if (early.traced->is_dma) {
    return "a DMA semaphore counts data from any sender: give each sender's DMAs a semaphore of "
           "their own, or wait for them all first";
  }
  return absl::StrCat(
      is_barrier ? "wait on the barrier semaphore only once in a call; after that, give"
                 : "a semaphore does not tell its senders apart: give",
      " each sender a semaphore of its own, and wait on that of each sender that the access needs");
}

}  // namespace

Finding WordHiddenRace(const SyncGraph& graph, const HiddenRace& race) {
  const TracedAccess& later = *race.later.traced;
  const TracedCall& call = *later.call;
  Finding finding{.kind = FindingKind::kRace,
                  .kernel = call.kernel,
                  .context = {call.description, DescribeBuffer(*later.buffer)},
                  .device = call.device};
  if (later.kind == TracedAccess::Kind::kArrival) {
    AddEarlyArrival(finding, later);
  } else {
    AddAccesses(finding, race);
  }

  const auto [wait, late, early] = race.pairing;
  const TracedSemaphore& semaphore = *graph.semaphores[graph.events[wait].semaphore].traced;
  const std::string name = DescribeRange(*semaphore.spec, semaphore.index, semaphore.index);
  const auto traced = [&](Position at) -> const SyncEvent& { return *graph.events[at].traced; };
  const auto noun = [&](Position at) { return traced(at).is_dma ? "DMA" : "signal"; };
  absl::StrAppend(&finding.message, ", if the wrong ", noun(early), " ends a wait on `", name, "`");
  AddLabel(finding, traced(wait).at, "this wait can end too soon");
  AddLabel(finding, traced(early).at,
           absl::StrCat("this ", noun(early),
                        traced(early).call->id == traced(late).call->id ? "" : ", of another call,",
                        " can end it"));
  AddLabel(finding, traced(late).at,
           absl::StrCat("this ", noun(late), " may not have arrived by then"));
  const std::vector<SourceLocation>& frames = GlobalSiteWith(call.called_at.site).frames;
  if (!frames.empty() && std::ranges::count(finding.labels, frames[0], &Label::location) == 0)
    AddLabel(finding, call.called_at, "the kernel is called here");
  finding.notes.emplace_back("this run took another order, but the waits allow both");
  finding.help = HelpFor(graph, race.pairing, *semaphore.spec);
  return finding;
}

}  // namespace smalti::interp
