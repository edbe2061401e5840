// Catches a NaN that an op makes from operands that were none, or an infinity that it makes from
// finite ones, if that reaches a result, decides something or goes to another device. Misses one
// that comes of narrowing to f16 or to 8 bits, or of a scan.
#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

class NanCheck : public Check {
 public:
  using Check::Check;

  void OnFault(const Fault& raised) override {
    const auto* use = std::get_if<fault::UndefinedDecision>(&raised);
    if (use == nullptr) return;
    Report(use->taint, absl::StrCat("decides ", DescribeDecision(use->decision)), core_.now(),
           "used here");
  }

  // Each device numbers its own origins, so the value cannot be followed further.
  void OnSend(Message& message) override {
    if (message.transfer == nullptr || message.to.device == core_.id().device) return;
    DmaPayload& payload = message.transfer->payload;
    if (payload.taints == nullptr) return;
    for (Taint& taint : std::span(payload.taints, Product(payload.shape))) {
      if (Report(taint, "goes to another device", core_.now(), "sent here")) taint = 0;
    }
  }

  void OnEnd() override {
    if (core_.index() != 0) return;
    for (int i = 0; i < std::ssize(core_.program().arrays); ++i) {
      if (!core_.program().arrays[i].result) continue;
      const Buffer& output = core_.array(i);
      absl::flat_hash_set<OriginId> seen;
      output.shadow.ForEachUndefined([&](int64_t offset, int64_t, Taint taint) {
        if (!seen.insert(OriginOf(taint)).second) return;
        Report(taint, "reaches the output " + Quoted(*output.spec), {}, nullptr,
               "the first is " + DescribeRange(*output.spec, offset, offset));
      });
    }
  }

 private:
  // Returns whether the taint is this check's.
  bool Report(Taint taint, const std::string& what, ProgramPoint use, const char* use_label,
              const std::string& context = "") {
    const Origin& origin = core_.origins().Of(taint);
    if (taint == 0 || !origin.is_non_finite()) return false;
    const bool is_nan = origin.kind == OriginKind::kNan;
    const auto word = [&](Finding& finding) {
      finding.message = absl::StrCat(is_nan ? "a NaN " : "an infinity ", what);
      if (!context.empty()) finding.context.push_back(context);
      for (const ProgramPoint& made : origin.reads) {
        AddLabel(finding, core_, made,
                 is_nan ? "first made here, from operands that were no NaNs"
                        : "first made here, from finite operands");
      }
      if (use_label != nullptr) AddLabel(finding, core_, use, use_label);
      finding.notes.emplace_back("a TPU carries on with it");
      finding.help = is_nan ? "look for inf - inf as in a row that is all masked, 0 * inf, 0 / 0, "
                              "or a root or logarithm of a negative number"
                            : "look for an overflow, a division by zero, or a logarithm of zero";
    };
    const FindingKey key{FindingKind::kNan, use.site, kCallSite, &origin};
    if (use.happened()) {
      core_.log().AddFatal(key, word);
    } else {
      core_.log().Add(key, word);
    }
    return true;
  }
};

}  // namespace

std::unique_ptr<Observer> MakeNanCheck(Core& core) { return std::make_unique<NanCheck>(core); }

}  // namespace smalti::interp
