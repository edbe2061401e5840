// Catches the grid's return to an output block that it has stored to and left, unless the output is
// aliased or asks to be fetched again. Misses windows indexed by element, whose blocks may overlap
// on purpose.
#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

class RevisitCheck : public Check {
 public:
  using Check::Check;

  void OnFault(const Fault& raised) override {
    const auto* found = std::get_if<fault::OutputRevisit>(&raised);
    if (found == nullptr) return;
    const auto& [window, index, left_at] = *found;
    core_.log().Add(
        {FindingKind::kOutputRevisit, window.index_site, kCallSite, &window},
        [&](Finding& finding) {
          finding.message = absl::StrCat("the grid returns to a block of ", Quoted(window.spec),
                                         " that it has left");
          AddBuffer(finding, core_, window.spec);
          finding.context.push_back(absl::StrCat("block ", Tuple(index),
                                                 " was written back after grid point ",
                                                 GridPoint(core_, left_at)));
          AddLabel(finding, core_, core_.now(), "the index map picks it again");
          finding.notes.emplace_back(
              "on a TPU, an output block is not fetched again: it starts with another block's "
              "data, and overwrites the earlier result");
          finding.help = core_.grid().size() > 1
                             ? "make the steps that share a block follow one another: put the axes "
                               "that the output's index map ignores last in the grid"
                             : "make the steps that share a block follow one another";
        });
  }
};

}  // namespace

std::unique_ptr<Observer> MakeRevisitCheck(Core& core) {
  return std::make_unique<RevisitCheck>(core);
}

}  // namespace smalti::interp
