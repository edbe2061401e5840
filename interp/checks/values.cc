// Catches values that are not what the author said: an untrue `pl.multiple_of`, a matrix unit in
// another state than the kernel assumes, and a failed `pl.debug_check`. Misses a promise whose
// value nothing uses.
#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/machine/wording.h"
#include "interp/ops/matrix_unit.h"

namespace smalti::interp {

namespace {

class AssumptionCheck : public Check {
 public:
  using Check::Check;

  void OnFault(const Fault& raised) override {
    if (const auto* misuse = std::get_if<fault::MatrixUnitMisuse>(&raised))
      return ReportMisuse(std::string(misuse->what), core_.now());
    const auto* found = std::get_if<fault::FalseMultiple>(&raised);
    if (found == nullptr) return;
    const auto& [value, multiple] = *found;
    core_.log().Add({FindingKind::kFalseAssumption, core_.now().site}, [&](Finding& finding) {
      finding.message = absl::StrCat(value, " is promised to be a multiple of ", multiple);
      AddLabel(finding, core_, core_.now(), "promised here");
      finding.notes.emplace_back(
          "the TPU compiler trusts the promise, so an access at this index reaches other elements");
      finding.help = "round the value, or promise less";
    });
  }

  void OnEnd() override {
    for (const auto& [number, unit] : core_.StateOf<ops::MatrixUnits>()) {
      const std::string name = absl::StrCat("matrix unit ", number);
      if (!unit.staged.empty())
        ReportMisuse(name + " has a right operand staged when the kernel ends", unit.last_push);
      if (!unit.accumulators.empty() || !unit.queue.empty())
        ReportMisuse(name + " holds a product when the kernel ends", unit.last_multiply);
    }
  }

 private:
  void ReportMisuse(const std::string& message, ProgramPoint at) {
    core_.log().AddFatal({FindingKind::kFalseAssumption, at.site}, [&](Finding& finding) {
      finding.message = message;
      AddLabel(finding, core_, at, "the unit is used here");
      finding.notes.emplace_back(
          "on a TPU, this halts the core, or spoils a product of this kernel or the next");
      finding.help = "load each pushed operand once, and pop each product";
    });
  }
};

class AssertionCheck : public Check {
 public:
  using Check::Check;

  void OnFault(const Fault& raised) override {
    const auto* found = std::get_if<fault::FailedAssertion>(&raised);
    if (found == nullptr) return;

    core_.log().AddFatal({FindingKind::kAssertion, core_.now().site}, [&](Finding& finding) {
      finding.message = found->message;
      AddLabel(finding, core_, core_.now(), "this check fails");
      finding.notes.emplace_back("on a TPU, this halts the core if debug checks are enabled");
    });
  }
};

}  // namespace

std::unique_ptr<Observer> MakeAssumptionCheck(Core& core) {
  return std::make_unique<AssumptionCheck>(core);
}
std::unique_ptr<Observer> MakeAssertionCheck(Core& core) {
  return std::make_unique<AssertionCheck>(core);
}

}  // namespace smalti::interp
