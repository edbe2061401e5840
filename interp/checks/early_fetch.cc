// Catches an input block that is fetched while an earlier step may still be writing it, through an
// aliased output. A TPU's pipeline starts a fetch one step early for each spare buffer, and lets a
// write-back run on through the next step.
#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/checks/racy_data.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

class EarlyFetchCheck : public Check, public AccessObserver {
 public:
  EarlyFetchCheck(Core& core, std::vector<const WindowPlan*> inputs)
      : Check(core), inputs_(std::move(inputs)) {
    for (const WindowPlan* window : inputs_) {
      longest_lead_ = std::max(longest_lead_, window->copies - 1);
      ++core.array(window->array).watchers;
    }
  }

  void OnGridStep() override {
    ++steps_;
    std::erase_if(writes_,
                  [&](const Write& write) { return write.ends < steps_ + 1 - longest_lead_; });
  }
  void OnWindowMove(const WindowPlan& window, const Place& /*block*/, bool /*fetches*/) override {
    moving_ = &window;
  }
  void OnDmaStart(const Dma& dma) override { OnAccess(dma.target); }

  void OnAccess(const Access& access) override {
    if (!IsFetchedEarly(access.buffer)) return;
    if (access.writes && writes_.size() < kMostWrites) {
      const bool runs_on = access.kind == AccessKind::kWriteBack && moving_->copies > 1;
      writes_.push_back({access,
                         {.site = core_.now().site, .step = core_.last_step()},
                         steps_ + (runs_on ? 1 : 0)});
    }
    if (access.kind != AccessKind::kFetch || moving_->output()) return;
    const int64_t starts = steps_ + 1 - (moving_->copies - 1);
    for (const Write& write : writes_) {
      if (write.access.buffer != access.buffer || write.ends < starts) continue;
      if (const auto overlap = FindOverlap(access.region, write.access.region))
        Report(*moving_, access, write, *overlap);
    }
  }

 private:
  static constexpr size_t kMostWrites = 1024;

  struct Write {
    Access access;
    ProgramPoint at;
    int64_t ends;  // With that one of the core's steps, counted from 1.
  };

  bool IsFetchedEarly(const Buffer* array) {
    return std::ranges::any_of(
        inputs_, [&](const WindowPlan* input) { return &core_.array(input->array) == array; });
  }

  void Report(const WindowPlan& input, const Access& fetch, const Write& write,
              const Hull& overlap) {
    const BufferSpec& array = *write.access.buffer->spec;
    auto& racy_data = core_.device_state().Common<RacyData>();
    const auto withheld = racy_data.Withhold(
        core_, {FindingKind::kRace, input.index_site, write.at.site, &input},
        [&](Finding& finding) {
          finding.message = absl::StrCat(
              Quoted(input.spec), " is fetched while ",
              write.at.step == core_.last_step() ? "the step before" : "an earlier step",
              " may still be writing it as ", Quoted(array));
          AddBuffer(finding, core_, input.spec);
          finding.context.push_back("they are aliased, and both accesses cover " +
                                    DescribeRange(array, overlap.first, overlap.last));
          AddLabel(finding, core_, core_.now(), "the pipeline fetches a block");
          AddLabel(finding, core_, write.at,
                   write.access.kind == AccessKind::kWriteBack ? "the output's block is written"
                                                               : "write, by this DMA");
          finding.notes.emplace_back(
              "on a TPU, the fetch starts a step early, and could see the old data, the new, or a "
              "mixture");
          if (write.at.step != core_.last_step())
            finding.notes.emplace_back("a write-back may go on until the end of the next step");
          finding.help = "drop the alias, or carry the data to the next step in scratch";
        });
    if (!withheld.taints) return;
    racy_data.MarkRead(*fetch.buffer, Intersection(fetch.region, write.access.region),
                       withheld.taints->differing);
  }

  std::vector<const WindowPlan*> inputs_;
  int longest_lead_ = 0;
  const WindowPlan* moving_ = nullptr;
  int64_t steps_ = 0;  // Begun so far.
  std::vector<Write> writes_;
};

}  // namespace

std::unique_ptr<Observer> MakeEarlyFetchCheck(Core& core) {
  std::vector<const WindowPlan*> inputs;
  for (const WindowPlan& window : core.program().windows) {
    const bool aliased = core.program().arrays[window.array].result.has_value();
    if (!window.output() && aliased && window.spec.read && window.copies > 1)
      inputs.push_back(&window);
  }
  return inputs.empty() ? nullptr : std::make_unique<EarlyFetchCheck>(core, std::move(inputs));
}

}  // namespace smalti::interp
