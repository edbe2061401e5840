// Catches undefined data that decides an address, a branch, a loop bound or a semaphore count, or
// that reaches an output. It is out-of-bounds if it was loaded or gathered from a stray index.
// Misses what reaches a later kernel through an op outside kernels that changes the poison's bits.
#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/machine/wording.h"
#include "interp/memory/strided.h"

namespace smalti::interp {

namespace {

struct Explanation {
  std::string source;
  std::string help;
};

bool IsUnwrittenInPipelineOutput(const Origin& origin) {
  return origin.kind == OriginKind::kUnwritten && origin.buffer != nullptr &&
         origin.buffer->pipeline == PipelineRole::kOutput;
}

Explanation Explain(const Origin& origin) {
  constexpr const char* kSelect = "discard the undefined elements with jnp.where";
  if (!origin.is_known()) return {"one of more sources than Smalti tells apart", kSelect};
  const std::string name = origin.buffer != nullptr ? Quoted(*origin.buffer) : "";
  switch (origin.kind) {
    case OriginKind::kPadding:
      return {
          absl::StrCat("the part of ", name, " that hangs over the edge of its array"),
          absl::StrCat(kSelect,
                       IsFloat(origin.buffer->type) ? "; multiplying by zero keeps a NaN" : "")};
    case OriginKind::kOperand:
      return {absl::StrCat("the operand ", name,
                           ", where lax.empty or an earlier kernel left it undefined"),
              absl::StrCat("initialise the operand, or ", kSelect)};
    case OriginKind::kMaskedOff:
      return {absl::StrCat("elements of ", name, " that a load's mask leaves out"), kSelect};
    case OriginKind::kSent:
      return {absl::StrCat("another device, whose DMA to ", name, " had an undefined source"),
              absl::StrCat("write the source before sending it, or ", kSelect)};
    case OriginKind::kContested:
      return {
          absl::StrCat("a block of ", name, " that two cores write back with different contents"),
          "the chip's cores split a \"parallel\" axis: make it \"arbitrary\" if the output's index "
          "map ignores it"};
    case OriginKind::kRepeatedRow:
      return {
          absl::StrCat("a row of ", name,
                       " that one scatter writes twice, with different contents"),
          "make the offsets distinct, or give the unwanted ones the ignored value of plsc.Indices"};
    case OriginKind::kOverlaid:
      return {
          absl::StrCat("elements of ", name,
                       " whose memory has since been written through another group of its "
                       "pl.RefUnion"),
          absl::StrCat("write ", name, " again before reading it, or take it out of the union")};
    case OriginKind::kUnseeded:
      return {"the random generator, which this core has not seeded in this call",
              "call pltpu.prng_seed first, on every core that draws"};
    case OriginKind::kStrayGather:
      return {"outside a vector", "clamp or wrap the index, or discard the value with jnp.where"};
    case OriginKind::kStray:
      return {
          absl::StrCat("outside ", name),
          absl::StrCat("clamp the index, or discard the value with jnp.where",
                       origin.overrun && origin.overrun->begin < 0
                           ? absl::StrCat("; to count from the end, add ", origin.overrun->limit)
                           : "")};
    case OriginKind::kStale:
      return {
          absl::StrCat("elements of ", name, " that still hold an earlier block of its pipeline"),
          absl::StrCat("write all of ", name, " at every block; an output block is not fetched")};
    case OriginKind::kNan:
    case OriginKind::kInfinity:
    case OriginKind::kRace:
    case OriginKind::kUnwritten:
      break;
  }
  if (IsUnwrittenInPipelineOutput(origin)) {
    return {absl::StrCat("elements of ", name, " that nothing has written"),
            absl::StrCat("write all of ", name, " at every block, before reading any of it")};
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

const char* WhatTpuGives(const Origin& origin) {
  if (origin.kind == OriginKind::kUnseeded) return "whatever state the generator was left in";
  return origin.kind == OriginKind::kStrayGather ? "whatever the gather happens to give"
                                                 : "whatever the memory held";
}

// Counts elements of an array, and keeps the smallest box around them.
class Tally {
 public:
  explicit Tally(const Dims& shape)
      : shape_(shape), low_(shape), high_(Dims::Filled(shape.size(), 0)) {}

  void Add(int64_t offset, int64_t count) {
    count_ += count;
    const Dims first = IndexAt(offset, shape_);
    const Dims last = IndexAt(offset + count - 1, shape_);
    bool wraps = false;
    for (int axis = 0; axis < shape_.size(); ++axis) {
      low_[axis] = wraps ? 0 : std::min(low_[axis], first[axis]);
      high_[axis] = wraps ? shape_[axis] - 1 : std::max(high_[axis], last[axis]);
      wraps = wraps || first[axis] != last[axis];
    }
  }

  std::string Describe(const BufferSpec& array) const {
    const Dims strides = DenseStrides(shape_);
    return absl::StrCat(count_, " of the array's ", Product(shape_),
                        " elements are undefined, within ",
                        DescribeRange(array, OffsetOf(low_, strides), OffsetOf(high_, strides)));
  }

 private:
  Dims shape_;
  Dims low_;
  Dims high_;
  int64_t count_ = 0;
};

class UndefinedCheck : public Check {
 public:
  UndefinedCheck(Core& core, FindingKind kind)
      : Check(core), kind_(kind), revisited_(core.device_state().Common<Revisited>()) {}

  void OnFault(const Fault& raised) override {
    if (const auto* use = std::get_if<fault::UndefinedDecision>(&raised))
      ReportDecision(use->taint, use->decision);
  }

  void OnEnd() override {
    if (core_.index() != 0) return;
    for (int i = 0; i < std::ssize(core_.program().arrays); ++i) {
      if (core_.program().arrays[i].result) CheckOutput(core_.array(i));
    }
  }

 private:
  bool Concerns(const Origin& origin) const {
    return origin.kind != OriginKind::kRace && !origin.is_non_finite() &&
           origin.is_stray() == (kind_ == FindingKind::kOutOfBounds);
  }

  static std::string Subject(const Origin& origin) {
    if (origin.kind == OriginKind::kStrayGather) return "a value gathered from a stray index";
    if (origin.kind != OriginKind::kStray) return "undefined data";
    return absl::StrCat("a value loaded from outside ",
                        origin.buffer != nullptr ? Quoted(*origin.buffer) : "its buffer");
  }

  void AddOrigin(Finding& finding, const Origin& origin) {
    Explanation explanation = Explain(origin);
    if (origin.buffer != nullptr) AddBuffer(finding, core_, *origin.buffer);
    if (!origin.overrun) finding.context.push_back("it comes from " + explanation.source);
    std::string read_label = "undefined data is read here";
    if (origin.overrun) {
      read_label = absl::StrCat(origin.kind == OriginKind::kStray ? "loaded" : "gathered", " from ",
                                DescribeOverrun(*origin.overrun, origin.buffer));
    }
    if (origin.kind == OriginKind::kUnseeded) read_label = "the bits are drawn here";
    if (origin.kind == OriginKind::kContested) read_label = "the map gives both cores that block";
    for (const ProgramPoint& read : origin.reads) AddLabel(finding, core_, read, read_label);
    if (IsUnwrittenInPipelineOutput(origin)) {
      AddLabel(finding, core_, {.site = origin.buffer->site},
               absl::StrCat("this pipeline writes back whole blocks of ", Quoted(*origin.buffer),
                            ", and does not fetch them"));
    }
    if (origin.kind == OriginKind::kUnwritten && !origin.reads.empty() &&
        origin.reads[0].core > 0) {
      finding.notes.emplace_back(
          "each core has its own scratch and windows, and runs its own part of the grid");
    }
    if (origin.buffer != nullptr && origin.overrun && origin.overrun->begin < 0)
      finding.notes.emplace_back(kNegativeIndexNote);
    finding.help = std::move(explanation.help);
  }

  void ReportDecision(Taint taint, Decision decision) {
    const Origin& origin = core_.origins().Of(taint);
    if (!Concerns(origin)) return;
    const FindingKey key{kind_, core_.now().site, kCallSite, &origin};
    const bool stands = core_.log().AddFatal(key, [&](Finding& finding) {
      finding.message = absl::StrCat(Subject(origin), " decides ", DescribeDecision(decision));
      AddLabel(finding, core_, core_.now(), "used here");
      AddOrigin(finding, origin);
      finding.notes.push_back(absl::StrCat("on a TPU, the value is ", WhatTpuGives(origin),
                                           ", so the kernel may halt, hang or go wrong"));
    });
    // Such a loop may run billions of times.
    if (stands && decision == Decision::kLoopBound) core_.Halt();
  }

  void CheckOutput(const Buffer& output) {
    std::map<OriginId, Tally> tallies;
    output.shadow.ForEachUndefined([&](int64_t offset, int64_t count, Taint taint) {
      tallies.try_emplace(OriginOf(taint), output.spec->shape).first->second.Add(offset, count);
    });
    for (const auto& [id, tally] : tallies) {
      const Origin& origin = core_.origins().Of(TaintFrom(id));
      // An aliased operand's undefined elements, left as they were, are not this kernel's doing.
      const bool untouched =
          origin.kind == OriginKind::kOperand &&
          (origin.buffer == nullptr ? !output.last_undefined_write.happened()
                                    : origin.buffer == output.spec && origin.reads.empty());
      if (!Concerns(origin) || untouched || revisited_.windows.contains(origin.buffer)) continue;
      ReportOutput(output, origin, id, tally);
    }
  }

  void ReportOutput(const Buffer& output, const Origin& origin, OriginId id, const Tally& tally) {
    const BufferSpec& spec = *output.spec;
    const FindingKey key{kind_, kCallSite, id, &spec, origin.kind == OriginKind::kUnwritten};
    core_.log().Add(key, [&](Finding& finding) {
      if (kind_ == FindingKind::kUninitialized) finding.severity = Severity::kWarning;
      finding.message = absl::StrCat(Subject(origin), " reaches the output ", Quoted(spec));
      finding.context.push_back(tally.Describe(spec));
      AddOrigin(finding, origin);
      if (output.last_undefined_write.happened()) {
        AddLabel(finding, core_, output.last_undefined_write,
                 "undefined data is last written here");
      }
      finding.notes.push_back(
          absl::StrCat("on a TPU, these elements depend on ", WhatTpuGives(origin),
                       origin.kind == OriginKind::kUnseeded ? "" : ", which may be a NaN"));
    });
  }

  FindingKind kind_;
  Revisited& revisited_;
};

}  // namespace

std::unique_ptr<Observer> MakeStrayLoadCheck(Core& core) {
  return std::make_unique<UndefinedCheck>(core, FindingKind::kOutOfBounds);
}

std::unique_ptr<Observer> MakeUninitializedCheck(Core& core) {
  return std::make_unique<UndefinedCheck>(core, FindingKind::kUninitialized);
}

}  // namespace smalti::interp
