// Catches a DMA into an HBM input that is not aliased to an output. Smalti gives such a kernel a
// copy; a TPU gives it the caller's own array.
#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

class InputWriteCheck : public Check, public AccessObserver {
 public:
  InputWriteCheck(Core& core, std::vector<const BufferSpec*> inputs)
      : Check(core), inputs_(std::move(inputs)) {}

  void OnDmaStart(const Dma& dma) override {
    const BufferSpec& input = *dma.target.buffer->spec;
    if (std::ranges::find(inputs_, &input) == inputs_.end()) return;
    const Region& region = dma.target.region;
    core_.log().Add(
        {FindingKind::kInputWrite, kCallSite, kCallSite, &input}, [&](Finding& finding) {
          finding.severity = Severity::kWarning;
          finding.message = absl::StrCat("the kernel writes the input ", Quoted(input),
                                         ", which is not aliased to an output");
          AddBuffer(finding, core_, input);
          AddLabel(finding, core_, core_.now(),
                   "this DMA writes " + DescribeRange(input, region.offset, region.last()));
          finding.notes.emplace_back(
              "on a TPU, this changes the caller's array, which XLA and JAX take to be unchanged");
          finding.help =
              "alias the input to an output with input_output_aliases, or pass a jax.Ref";
        });
  }

 private:
  std::vector<const BufferSpec*> inputs_;
};

}  // namespace

std::unique_ptr<Observer> MakeInputWriteCheck(Core& core) {
  std::vector<const BufferSpec*> inputs;
  for (const ArrayPlan& array : core.program().arrays) {
    if (array.operand && !array.result && array.spec.written && array.spec.space == Space::kHbm)
      inputs.push_back(&array.spec);
  }
  return inputs.empty() ? nullptr : std::make_unique<InputWriteCheck>(core, std::move(inputs));
}

}  // namespace smalti::interp
