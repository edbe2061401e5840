// Catches an input block that the step before writes, through an aliased output. A TPU's pipeline
// fetches the block while that step runs.
// Misses a write-back from two or more steps before, which a TPU may not have finished either;
// kernels that accumulate through an alias rely on it.
#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

class EarlyFetchCheck : public Check {
 public:
  explicit EarlyFetchCheck(Core& core) : Check(core) {
    for (const WindowPlan& window : core.program().windows) {
      const bool aliased = core.program().arrays[window.array].result.has_value();
      if (window.output() || !aliased || !window.spec.read || window.copies < 2) continue;
      inputs_.push_back(&window);
      ++core.array(window.array).watchers;
    }
  }

  void OnGridStep() override { writes_.clear(); }
  void OnDmaStart(const Dma& dma) override { OnAccess(dma.target); }

  void OnAccess(const Access& access) override {
    const WindowPlan* input = InputOf(access.buffer);
    if (input == nullptr) return;
    if (access.writes && writes_.size() < kMostWrites) {
      writes_.push_back({access, {.site = core_.now().site, .step = core_.last_step()}});
    }
    if (access.kind != AccessKind::kFetch) return;
    for (const Write& write : writes_) {
      if (write.access.buffer != access.buffer) continue;
      if (const auto overlap = FindOverlap(access.region, write.access.region))
        Report(*input, write, *overlap);
    }
  }

 private:
  static constexpr size_t kMostWrites = 1024;

  struct Write {
    Access access;
    ProgramPoint at;
  };

  const WindowPlan* InputOf(const Buffer* array) {
    const auto found = std::ranges::find(
        inputs_, array, [&](const WindowPlan* input) { return &core_.array(input->array); });
    return found == inputs_.end() ? nullptr : *found;
  }

  void Report(const WindowPlan& input, const Write& write, const Overlap& overlap) {
    const BufferSpec& array = *write.access.buffer->spec;
    core_.log().Add(
        {FindingKind::kRace, input.index_site, write.at.site, &input}, [&](Finding& finding) {
          finding.message = absl::StrCat(
              Quoted(input.spec), " is fetched while the step before may still be writing it as ",
              Quoted(array));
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
          finding.help = "drop the alias, or carry the data to the next step in scratch";
        });
  }

  std::vector<const WindowPlan*> inputs_;
  std::vector<Write> writes_;  // Since the last step's body began.
};

}  // namespace

std::unique_ptr<Observer> MakeEarlyFetchCheck(Core& core) {
  return std::make_unique<EarlyFetchCheck>(core);
}

}  // namespace smalti::interp
