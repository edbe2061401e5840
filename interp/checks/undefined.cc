// Catches undefined data that decides an address, a branch, a loop bound or a semaphore count, or
// that reaches an output. It is out-of-bounds if it was loaded from outside a buffer.
// Misses what reaches a later kernel in a type too narrow to hold poison, or through arithmetic
// outside a kernel that changes the poison's bits.
#include <array>
#include <map>

#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/exec/wording.h"

namespace smalti::interp {

namespace {

const char* WhatIsDecided(Decision decision) {
  constexpr std::array kNames = {"an address",   "a block index",     "a branch",
                                 "a loop bound", "a semaphore count", "an assertion"};
  return kNames[static_cast<int>(decision)];
}

struct Explanation {
  std::string source;
  std::string help;
};

Explanation Explain(const Origin& origin) {
  constexpr const char* kSelect = "discard it with jnp.where; multiplying by zero keeps a NaN";
  if (origin.buffer == nullptr) return {"one of more sources than Smalti tells apart", kSelect};
  const std::string name = Quoted(*origin.buffer);
  switch (origin.kind) {
    case OriginKind::kPadding:
      return {absl::StrCat("the part of ", name, " that hangs over the edge of its array"),
              kSelect};
    case OriginKind::kOperand:
      return {absl::StrCat("the operand ", name,
                           ", where lax.empty or an earlier kernel left it undefined"),
              absl::StrCat("initialise the operand, or ", kSelect)};
    case OriginKind::kMaskedOff:
      return {absl::StrCat("elements of ", name, " that a load's mask leaves out"), kSelect};
    case OriginKind::kStray:
      return {absl::StrCat("outside ", name),
              "clamp the index, or discard the value with jnp.where"};
    case OriginKind::kUnwritten:
      break;
  }
  if (origin.buffer->role != Role::kOutput) {
    return {absl::StrCat("elements of ", name, " that nothing has written"),
            absl::StrCat("write ", name, " before reading it, or ", kSelect)};
  }
  return {
      absl::StrCat("elements of the output ", name, " that nothing has written"),
      origin.reads.empty()
          ? absl::StrCat("write all of ", name, ", at every block of its array")
          : absl::StrCat("write ", name,
                         " before reading it; an output block is not fetched, even when aliased")};
}

class UndefinedCheck : public Check {
 public:
  UndefinedCheck(Core& core, FindingKind kind) : Check(core), kind_(kind) {}

  void OnUndefinedDecision(Taint taint, Decision decision) override {
    const Origin& origin = core_.origins().Of(taint);
    if (!Concerns(origin)) return;
    core_.log().AddFatal({kind_, core_.now().site, kCallSite, &origin}, [&](Finding& finding) {
      finding.message = absl::StrCat(Subject(origin), " decides ", WhatIsDecided(decision));
      AddLabel(finding, core_, core_.now(), "used here");
      AddOrigin(finding, origin);
      finding.notes.emplace_back(
          "on a TPU, the value is whatever the memory held, so the kernel may halt, hang or go "
          "wrong");
    });
  }

  void OnEnd() override {
    for (int i = 0; i < std::ssize(core_.program().arrays); ++i) {
      if (core_.program().arrays[i].result) CheckOutput(core_.array(i));
    }
  }

 private:
  struct Tally {
    int64_t count = 0;
    int64_t first = 0;
    int64_t last = 0;
  };

  bool Concerns(const Origin& origin) const {
    return (origin.kind == OriginKind::kStray) == (kind_ == FindingKind::kOutOfBounds);
  }

  static std::string Subject(const Origin& origin) {
    if (origin.kind != OriginKind::kStray) return "undefined data";
    return absl::StrCat("a value loaded from outside ",
                        origin.buffer != nullptr ? Quoted(*origin.buffer) : "its buffer");
  }

  void AddOrigin(Finding& finding, const Origin& origin) {
    Explanation explanation = Explain(origin);
    if (origin.buffer != nullptr) AddBuffer(finding, core_, *origin.buffer);
    if (!origin.overrun) finding.context.push_back("it comes from " + explanation.source);
    for (const Moment& read : origin.reads) {
      AddLabel(finding, core_, read,
               origin.overrun ? "loaded from " + DescribeOverrun(*origin.overrun)
                              : "undefined data is read here");
    }
    if (origin.overrun && origin.overrun->begin < 0) finding.notes.emplace_back(kNegativeIndexNote);
    finding.help = std::move(explanation.help);
  }

  void CheckOutput(const Buffer& output) {
    std::map<OriginId, Tally> tallies;
    output.shadow.ForEachUndefined([&](int64_t offset, int64_t count, Taint taint) {
      Tally& tally = tallies[OriginOf(taint)];
      if (tally.count == 0) tally.first = offset;
      tally.count += count;
      tally.last = offset + count - 1;
    });
    for (const auto& [id, tally] : tallies) {
      const Origin& origin = core_.origins().Of(TaintFrom(id));
      // An aliased operand's undefined elements, left as they were, are not this kernel's doing.
      const bool untouched = origin.kind == OriginKind::kOperand && origin.buffer == output.spec &&
                             origin.reads.empty();
      if (Concerns(origin) && !untouched) ReportOutput(output, origin, id, tally);
    }
  }

  void ReportOutput(const Buffer& output, const Origin& origin, OriginId id, const Tally& tally) {
    const BufferSpec& spec = *output.spec;
    core_.log().Add({kind_, kCallSite, id, &spec}, [&](Finding& finding) {
      if (kind_ == FindingKind::kUninitialized) finding.severity = Severity::kWarning;
      finding.message = absl::StrCat(Subject(origin), " reaches the output ", Quoted(spec));
      finding.context.push_back(absl::StrCat(tally.count, " of the array's ", output.size,
                                             " elements are undefined, within ",
                                             DescribeRange(spec, tally.first, tally.last)));
      AddOrigin(finding, origin);
      if (output.last_undefined_write.happened()) {
        AddLabel(finding, core_, output.last_undefined_write,
                 "undefined data is last written here");
      }
      finding.notes.emplace_back(
          "on a TPU, these elements depend on whatever the memory held, which may be a NaN");
    });
  }

  FindingKind kind_;
};

}  // namespace

std::unique_ptr<Observer> MakeStrayLoadCheck(Core& core) {
  return std::make_unique<UndefinedCheck>(core, FindingKind::kOutOfBounds);
}

std::unique_ptr<Observer> MakeUninitializedCheck(Core& core) {
  return std::make_unique<UndefinedCheck>(core, FindingKind::kUninitialized);
}

}  // namespace smalti::interp
