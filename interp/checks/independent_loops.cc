// Catches iterations of a `plsc.parallel_loop` that load or store what another stores. As for a
// race, it is an error only if the data in doubt is used; but a store over what an earlier
// iteration has loaded is reported at once. Misses DMAs, and adding stores, which may come in any
// order.
#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/checks/racy_data.h"
#include "interp/machine/wording.h"
#include "interp/memory/strided.h"

namespace smalti::interp {

namespace {

class IndependentLoopCheck : public Check, public AccessObserver {
 public:
  IndependentLoopCheck(Core& core, const std::vector<Buffer*>& buffers)
      : Check(core), racy_data_(core.device_state().Common<RacyData>()) {
    for (Buffer* buffer : buffers) watched_.push_back({.buffer = buffer});
  }

  void OnIndependentLoop(LoopEvent event) override {
    ++time_;
    if (event == LoopEvent::kNextIteration) {
      loops_.back().iteration_began = time_;
      return;
    }
    const bool enters = event == LoopEvent::kEnter;
    enters ? loops_.push_back({core_.now(), time_, time_}) : loops_.pop_back();
    if (loops_.size() != (enters ? 1 : 0)) return;
    for (const Watched& watched : watched_) watched.buffer->watchers += enters ? 1 : -1;
  }

  void OnFree(Buffer& buffer) override {
    if (Watched* watched = Find(buffer)) watched->allocated = ++time_;
  }

  void OnAccess(const Access& access) override {
    const bool is_plain = access.kind == AccessKind::kLoad || access.kind == AccessKind::kStore;
    Watched* watched = is_plain && !loops_.empty() ? Find(*access.buffer) : nullptr;
    if (watched == nullptr || core_.program().PromisesAt(core_.now().site).adds) return;
    watched->elements.resize(access.buffer->size);
    const ElementUse now{.time = time_, .site = core_.now().site};
    Conflict with_store;
    Conflict with_load;
    const Region& region = access.region;
    ForEachElement(region.shape, region.strides, region.strides, [&](int64_t i, int64_t) {
      const int64_t offset = region.offset + i;
      History& history = watched->elements[offset];
      Note(*watched, history.last_store, offset, with_store);
      if (access.writes) {
        Note(*watched, history.first_load, offset, with_load);
        Note(*watched, history.last_load, offset, with_load);
        // A second store of the same iteration does not end the doubt.
        if (LoopOf(*watched, history.last_store) == nullptr) history.last_store = now;
        return;
      }
      history.last_load = now;
      if (history.first_load.time < std::max(loops_[0].began, watched->allocated))
        history.first_load = now;
    });
    if (with_store.loop != nullptr) Report(access, with_store, /*other_writes=*/true);
    if (with_load.loop != nullptr) Report(access, with_load, /*other_writes=*/false);
  }

 private:
  struct ElementUse {
    int64_t time = 0;
    SiteId site = kCallSite;
  };

  struct History {
    ElementUse last_store;
    ElementUse first_load;  // In the outermost loop.
    ElementUse last_load;
  };

  struct Watched {
    Buffer* buffer;
    int64_t allocated = 0;
    std::vector<History> elements{};
  };

  struct Loop {
    ProgramPoint at;
    int64_t began;
    int64_t iteration_began;
  };

  struct Conflict {
    const Loop* loop = nullptr;
    SiteId site = kCallSite;
    DenseRuns runs{};
  };

  Watched* Find(const Buffer& buffer) {
    const auto found = std::ranges::find(watched_, &buffer, &Watched::buffer);
    return found == watched_.end() ? nullptr : &*found;
  }

  // The loop in one of whose earlier iterations that time lies.
  const Loop* LoopOf(const Watched& watched, const ElementUse& use) const {
    if (use.time < std::max(loops_[0].began, watched.allocated)) return nullptr;
    const auto found = std::ranges::find_if(loops_, [&](const Loop& loop) {
      return loop.began <= use.time && use.time < loop.iteration_began;
    });
    return found == loops_.end() ? nullptr : &*found;
  }

  void Note(const Watched& watched, const ElementUse& use, int64_t offset,
            Conflict& conflict) const {
    const Loop* loop = LoopOf(watched, use);
    if (loop == nullptr) return;
    conflict.loop = loop;
    conflict.site = use.site;
    if (conflict.runs.empty() || conflict.runs.back().end() < offset)
      conflict.runs.push_back({.offset = offset});
    conflict.runs.back().count = offset + 1 - conflict.runs.back().offset;
  }

  void Report(const Access& access, const Conflict& conflict, bool other_writes) {
    const BufferSpec& buffer = *access.buffer->spec;
    const FindingKey key{FindingKind::kFalseAssumption, core_.now().site, conflict.site, &buffer};
    const auto word = [&](Finding& finding) {
      finding.message = absl::StrCat(
          "an iteration of a parallel loop ", access.writes ? "overwrites" : "loads",
          " elements of ", Quoted(buffer), " that another ", other_writes ? "stores" : "loads");
      AddBuffer(finding, core_, buffer);
      finding.context.push_back(
          "both accesses cover " +
          DescribeRange(buffer, conflict.runs.front().offset, conflict.runs.back().end() - 1));
      ProgramPoint earlier = core_.now();
      earlier.site = conflict.site;
      AddLabel(finding, core_, core_.now(), access.writes ? "write" : "read");
      AddLabel(finding, core_, earlier,
               absl::StrCat(other_writes ? "write" : "read", ", in an earlier iteration"));
      AddLabel(finding, core_, conflict.loop->at, "the iterations are promised to be independent");
      finding.notes.emplace_back("the TPU compiler may overlap or reorder the iterations");
      finding.help =
          "use pl.loop, or pass the data from one iteration to the next in the loop's `carry`";
    };
    if (!other_writes) {
      racy_data_.Report(core_, key, word);
    } else if (const auto taints = racy_data_.Withhold(core_, key, word).taints;
               taints && access.writes) {
      racy_data_.MarkOverwritten(*access.buffer, conflict.runs, {.differing = taints->differing});
    } else if (taints) {
      racy_data_.MarkRead(*access.buffer, conflict.runs, taints->differing);
    }
  }

  RacyData& racy_data_;
  std::vector<Watched> watched_;
  std::vector<Loop> loops_;  // Those that the core is in, outermost first.
  int64_t time_ = 0;
};

}  // namespace

std::unique_ptr<Observer> MakeIndependentLoopCheck(Core& core) {
  const std::vector<Buffer*> buffers =
      BuffersThatAre(core, &BufferSpec::stored_in_independent_loop);
  return buffers.empty() ? nullptr : std::make_unique<IndependentLoopCheck>(core, buffers);
}

}  // namespace smalti::interp
