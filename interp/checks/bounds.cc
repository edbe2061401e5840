// Catches a store, DMA, semaphore or block index that leaves any axis of its buffer, and a peer
// that does not exist.
// Misses an index that passes the end of a view but stays inside the buffer; a TPU allows that too.
#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

struct Wording {
  const char* what;
  const char* on_a_tpu;
  const char* help;
};

Wording WordingFor(AccessKind kind) {
  constexpr const char* kDmaHelp = "shorten the copy, move its start back, or skip it with pl.when";
  switch (kind) {
    case AccessKind::kDmaSource:
      return {"a DMA reads", "halts the core or, with bounds checks off, copies other data",
              kDmaHelp};
    case AccessKind::kDmaTarget:
      return {"a DMA writes", "halts the core or, with bounds checks off, overwrites other data",
              kDmaHelp};
    case AccessKind::kSemaphore:
      return {"a semaphore index is", "halts the core, or uses some other semaphore",
              "allocate more semaphores, or take the index modulo their number"};
    default:
      return {"a store writes", "halts the core, or overwrites other data",
              "clamp the index, mask the store, or skip it with pl.when"};
  }
}

class BoundsCheck : public Check {
 public:
  using Check::Check;

  void OnFault(const Fault& raised) override {
    std::visit([this](const auto& one) { Report(one); }, raised);
  }

 private:
  void Report(const auto& /*of_another_check*/) {}

  void Report(const fault::OutOfBounds& raised) {
    const auto& [buffer, kind, overrun] = raised;
    const ProgramPoint now = core_.now();
    core_.log().AddFatal(
        {FindingKind::kOutOfBounds, now.site, kCallSite, buffer.spec}, [&](Finding& finding) {
          const Wording wording = WordingFor(kind);
          finding.message = absl::StrCat(wording.what, " outside ", Quoted(*buffer.spec));
          AddBuffer(finding, core_, *buffer.spec);
          const bool negative_size = overrun.end < overrun.begin;
          AddLabel(finding, core_, now,
                   negative_size
                       ? absl::StrCat("a slice has a negative size, ", overrun.end - overrun.begin)
                       : DescribeOverrun(overrun, buffer.spec));
          finding.notes.push_back(absl::StrCat("on a TPU, this ", wording.on_a_tpu));
          if (overrun.begin < 0) finding.notes.emplace_back(kNegativeIndexNote);
          finding.help = negative_size ? "clamp the size with jnp.maximum(size, 0)" : wording.help;
        });
  }

  void Report(const fault::NoSuchPeer& raised) {
    const auto& [what, index, count] = raised;
    core_.log().AddFatal(
        {FindingKind::kOutOfBounds, core_.now().site, kCallSite, what}, [&](Finding& finding) {
          finding.message =
              absl::StrCat("a DMA or signal goes to a ", what, " that does not run this kernel");
          AddLabel(finding, core_, core_.now(),
                   absl::StrCat("names ", what, " ", index, ", but there ",
                                count == 1 ? "is only " : "are ", count));
          finding.notes.emplace_back("on a TPU, this halts the core, or reaches some other one");
          finding.help =
              index < 0 ? "add the axis's size before taking the remainder: lax.rem keeps the sign"
                        : "take the index modulo the axis's size, or skip it with pl.when";
        });
  }

  void Report(const fault::SizeMismatch& raised) {
    const auto& [source, target] = raised;
    core_.log().AddFatal({FindingKind::kOutOfBounds, core_.now().site}, [&](Finding& finding) {
      finding.message = absl::StrCat("a DMA copies a slice of shape ", Tuple(source.shape()),
                                     " to one of shape ", Tuple(target.shape()));
      AddBuffer(finding, core_, *source.buffer->spec);
      AddBuffer(finding, core_, *target.buffer->spec);
      AddLabel(finding, core_, core_.now(), "started here");
      finding.notes.emplace_back(
          "on a TPU, one size serves for both sides, so the copy runs past a slice or stops short");
      finding.help = "give both slices the same size";
    });
  }

  void Report(const fault::BlockOutOfBounds& raised) {
    const auto& [window, index] = raised;
    if (core_.halted()) return;  // The index was undefined.
    core_.log().AddFatal(
        {FindingKind::kOutOfBounds, window.index_site, kCallSite, &window}, [&](Finding& finding) {
          const BufferSpec& array = core_.program().arrays[window.array].spec;
          finding.message = absl::StrCat("the index map of ", Quoted(window.spec),
                                         " picks a block outside its array");
          AddBuffer(finding, core_, window.spec);
          finding.context.push_back(absl::StrCat(
              "the array has shape ", Tuple(array.shape),
              window.by_element
                  ? ""
                  : ", which makes " + Tuple(BlockCounts(core_.program(), window)) + " blocks"));
          AddLabel(finding, core_, core_.now(), absl::StrCat("the map gives ", Tuple(index)));
          finding.notes.emplace_back(
              "on a TPU, the pipeline's DMA halts the core or, with bounds checks off, moves other "
              "data");
          finding.help =
              window.by_element
                  ? "shrink the grid, or clamp the index"
                  : "shrink the grid, or clamp the index; it counts blocks, not elements";
        });
  }
};

}  // namespace

std::unique_ptr<Observer> MakeBoundsCheck(Core& core) {
  return std::make_unique<BoundsCheck>(core);
}

}  // namespace smalti::interp
