// Catches the return of the grid, or of a pipeline within the kernel, to an output block that it
// has stored to and left, unless the output is aliased or asks to be fetched again. Misses windows
// indexed by element, whose blocks may overlap on purpose.
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

class RevisitCheck : public Check, public AccessObserver {
 public:
  using Check::Check;

  void OnFault(const Fault& raised) override {
    const auto* found = std::get_if<fault::OutputRevisit>(&raised);
    if (found == nullptr) return;
    Report(
        found->window.spec, core_.now(), core_.grid().size(), "the index map picks it again", [&] {
          return absl::StrCat("block ", Tuple(found->index), " was written back after grid point ",
                              GridPoint(core_, found->left_at));
        });
  }

  void OnDmaStart(const Dma& dma) override {
    if (dma.pipeline == PipelineRole::kInput) fetched_[dma.target.buffer] = dma.source.buffer;
    if (dma.pipeline != PipelineRole::kOutput) return;
    const Buffer& window = *dma.source.buffer;
    const Region& block = dma.target.region;
    auto& written = written_[&window];
    if (const auto earlier = written.find(block.offset);
        earlier != written.end() && !IsFetched(dma.target.buffer)) {
      Report(*window.spec, core_.now(), core_.now().inner.coordinates().size(),
             "the index map has picked it again", [&] {
               return absl::StrCat(
                   DescribeRange(*dma.target.buffer->spec, block.offset, block.last()),
                   " was written back after ", DescribeStep({}, {.inner = earlier->second}));
             });
    }
    if (WasStoredTo(dma.source)) written[block.offset] = core_.now().inner;
  }

  void OnFree(Buffer& buffer) override {
    if (buffer.spec->pipeline == PipelineRole::kNone) return;
    written_.erase(&buffer);
    fetched_.erase(&buffer);
  }

 private:
  // A pipeline that also fetches from the array does what an alias does for the grid.
  bool IsFetched(const Buffer* array) const {
    return std::ranges::any_of(fetched_, [&](const auto& entry) { return entry.second == array; });
  }

  bool WasStoredTo(const Access& slot) const {
    const Shadow& shadow = slot.buffer->shadow;
    for (int64_t i = slot.region.offset; i <= slot.region.last(); ++i) {
      const Taint taint = shadow.At(i);
      if (taint == 0 || core_.origins().Of(taint).buffer != slot.buffer->spec) return true;
    }
    return false;
  }

  void Report(const BufferSpec& window, ProgramPoint at, int axes, const char* label,
              absl::FunctionRef<std::string()> earlier) {
    core_.device_state().Common<Revisited>().windows.insert(&window);
    core_.log().Add(
        {FindingKind::kOutputRevisit, at.site, kCallSite, &window}, [&](Finding& finding) {
          finding.message =
              absl::StrCat(window.pipeline == PipelineRole::kNone ? "the grid" : "a pipeline",
                           " returns to a block of ", Quoted(window), " that it has left");
          AddBuffer(finding, core_, window);
          finding.context.push_back(earlier());
          AddLabel(finding, core_, at, label);
          finding.notes.emplace_back(
              "on a TPU, an output block is not fetched again: it starts with another block's "
              "data, and overwrites the earlier result");
          finding.help = axes > 1
                             ? "make the steps that share a block follow one another: put the axes "
                               "that the output's index map ignores last in the grid"
                             : "make the steps that share a block follow one another";
        });
  }

  // By the window of a pipeline that is running: where its blocks start, and the array that it
  // reads.
  absl::flat_hash_map<const Buffer*, absl::flat_hash_map<int64_t, PipelinePoint>> written_;
  absl::flat_hash_map<const Buffer*, const Buffer*> fetched_;
};

}  // namespace

std::unique_ptr<Observer> MakeRevisitCheck(Core& core) {
  return std::make_unique<RevisitCheck>(core);
}

}  // namespace smalti::interp
