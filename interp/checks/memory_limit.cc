// Catches buffers that cannot all fit in SMEM, or in the VMEM that a kernel may use. It is an error
// if those that the compiler must keep are too large, and a warning if only the rest tip the sum.
// The sizes are those that libtpu reports for a kernel compiled on its own. Live values that do not
// fit beside them are a warning, since they are estimated, unless one alone exceeds the chip.
// Misses a SparseCore's SMEM, the temporaries within one op, and an intermediate array that XLA
// keeps wholly in VMEM, whose window then takes no room.
#include "interp/checks/memory_limit.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "interp/checks/checks.h"
#include "interp/checks/out_of_memory_words.h"
#include "interp/machine/buffer_usage.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

constexpr const char* kRaiseLimit = ", or raise vmem_limit_bytes in pltpu.CompilerParams";

std::string Describe(const BufferUse& use) {
  const int64_t plain = PlainBytes(*use.buffer);
  std::string text = absl::StrCat(DescribeBytes(use.bytes()), ": ", DescribeBuffer(*use.buffer));
  if (use.copies > 1) absl::StrAppend(&text, ", kept in ", use.copies, " copies");
  if (use.sharers > 1) absl::StrAppend(&text, ", spread over ", use.sharers, " subcores");
  if (use.each() > plain + plain / 8) {
    absl::StrAppend(&text, ", padded from ", DescribeBytes(plain), " to whole tiles");
  }
  return text;
}

bool IsCertainToExceed(const std::vector<BufferUse>& uses, int64_t limit, const Chip& chip) {
  const int64_t kept = TotalBytes(uses, [](const BufferUse& use) { return use.kept; });
  const int64_t within =
      TotalBytes(uses, [](const BufferUse& use) { return use.kept && !use.may_be_outside; });
  // JAX's tests show that whole arrays are refused too if they would fill the chip's VMEM, or if
  // the limit is less than a tile.
  constexpr int64_t kTileBytes = 4096;
  return within > limit || (kept > limit && (kept >= chip.vmem_bytes || limit < kTileBytes));
}

class MemoryChecker {
 public:
  MemoryChecker(const Program& program, const Chip& chip) : program_(program), chip_(chip) {}

  MemoryFit Run(int64_t scoped_vmem_bytes) {
    if (program_.is_sparse() && chip_.sparse.cores > 0)
      CheckBuffers(Space::kVmem, /*of_subcores=*/true, chip_.sparse.subcore_vmem_bytes);
    if (!program_.RunsOn(CoreKind::kTensorCore)) return fit_;
    fit_.vmem_limit_bytes =
        std::min(program_.vmem_limit_bytes.value_or(scoped_vmem_bytes), chip_.vmem_bytes);
    CheckBuffers(Space::kSmem, /*of_subcores=*/false, chip_.smem_bytes);
    const int64_t buffers =
        CheckBuffers(Space::kVmem, /*of_subcores=*/false, fit_.vmem_limit_bytes);
    fit_.vmem_bytes = buffers + program_.live_values.spilled_bytes;
    CheckValues(buffers);
    return fit_;
  }

 private:
  // Returns their total.
  int64_t CheckBuffers(Space space, bool of_subcores, int64_t limit) {
    const std::vector<BufferUse> uses = BufferUses(program_, chip_, space, of_subcores);
    const int64_t total = TotalBytes(uses);
    if (total <= limit) return total;
    const bool certain = IsCertainToExceed(uses, limit, chip_);
    const char* name = space == Space::kSmem ? "SMEM"
                       : of_subcores         ? "each subcore's VMEM"
                                             : "VMEM";
    Finding finding = NewFinding(
        certain, absl::StrCat("the kernel's buffers take ", DescribeBytes(total), " of ", name,
                              ", and the limit on ", chip_name(), " is ", DescribeBytes(limit)));
    constexpr size_t kMostListed = 6;
    for (size_t i = 0; i < std::min(uses.size(), kMostListed); ++i)
      finding.context.push_back(Describe(uses[i]));
    AddLine(finding, kCallSite, "the kernel is called here");
    finding.notes.emplace_back(certain ? "the TPU compiler refuses such a kernel"
                                       : "the TPU compiler refuses such a kernel, unless it can "
                                         "do without some of these buffers");
    const bool can_raise = total <= chip_.vmem_bytes && !program_.is_sparse();
    finding.help =
        space == Space::kSmem
            ? "pass less, or flatten tables: SMEM pads a matrix to tiles of up to 8 x 128"
            : absl::StrCat("use smaller blocks", can_raise ? kRaiseLimit : "");
    const int64_t capacity = space == Space::kVmem && !of_subcores ? chip_.vmem_bytes : limit;
    fit_.of_buffers.push_back({.finding = std::move(finding),
                               .rule = "buffers-fit",
                               .words = OutOfMemoryWords(space, total, limit, capacity) +
                                        WindowAllocationWords(program_, uses)});
    return total;
  }

  void CheckValues(int64_t buffers) {
    const LiveValues& live = program_.live_values;
    const bool is_refused = std::ranges::any_of(fit_.of_buffers, [](const Refusal& refusal) {
      return refusal.finding.severity == Severity::kError;
    });
    if (is_refused) return;
    // The real totals show at least 7/8 of such a value in VMEM.
    if (live.unavoidable && live.unavoidable->bytes / 8 * 7 > chip_.vmem_bytes) {
      Finding finding = NewFinding(
          /*certain=*/true, absl::StrCat("a value of ", DescribeBytes(live.unavoidable->bytes),
                                         " must be held whole, and all the VMEM of ", chip_name(),
                                         " is ", DescribeBytes(chip_.vmem_bytes)));
      finding.notes.emplace_back(
          "the TPU compiler runs out of room for what registers cannot hold");
      RefuseValues(std::move(finding), {*live.unavoidable});
    } else if (buffers <= fit_.vmem_limit_bytes && fit_.vmem_bytes > fit_.vmem_limit_bytes) {
      Finding finding = NewFinding(
          /*certain=*/false, absl::StrCat("the kernel needs about ", DescribeBytes(fit_.vmem_bytes),
                                          " of VMEM, and the limit on ", chip_name(), " is ",
                                          DescribeBytes(fit_.vmem_limit_bytes)));
      finding.context.push_back(absl::StrCat(
          "its buffers take ", DescribeBytes(buffers), ", and values that are live at ",
          "once about ", DescribeBytes(live.spilled_bytes), " besides the registers"));
      finding.notes.emplace_back(
          "the TPU compiler may refuse such a kernel; the values' share is Smalti's estimate");
      RefuseValues(std::move(finding), live.largest);
    }
  }

  void RefuseValues(Finding finding, const std::vector<LiveValue>& values) {
    for (const LiveValue& value : values) {
      if (value.bytes < values[0].bytes / 8) break;
      const std::string what = absl::StrCat(value.type, ", of ", DescribeBytes(value.bytes), ",");
      if (value.reason == LiveValue::Reason::kLeftOperand) {
        AddLine(finding, value.made_at, "a copy of the left operand, " + what + " is held here");
      } else if (value.reason == LiveValue::Reason::kCarried) {
        AddLine(finding, value.made_at, what + " is carried from one iteration to the next");
      } else {
        AddLine(finding, value.made_at, what + " is computed here");
        AddLine(finding, value.needed_at,
                absl::StrCat("the ", value.type, " is still needed here"));
      }
    }
    AddLine(finding, kCallSite, "the kernel is called here");
    finding.help = absl::StrCat("use smaller blocks, or loop over parts of each block",
                                fit_.vmem_bytes <= chip_.vmem_bytes ? kRaiseLimit : "");
    fit_.of_values.push_back({.finding = std::move(finding),
                              .rule = "live-values-fit",
                              .words = OutOfMemoryWords(Space::kVmem, fit_.vmem_bytes,
                                                        fit_.vmem_limit_bytes, chip_.vmem_bytes)});
  }

  Finding NewFinding(bool certain, std::string message) const {
    std::string where = absl::StrCat("in kernel `", program_.signature.name, "`");
    if (!program_.grid.empty()) {
      const auto size = [](std::string* out, const GridAxis& axis) {
        absl::StrAppend(out, axis.size ? absl::StrCat(*axis.size) : "?");
      };
      absl::StrAppend(&where, ", grid (", absl::StrJoin(program_.grid, ", ", size),
                      program_.grid.size() == 1 ? ",)" : ")");
    }
    return {.kind = FindingKind::kMemoryLimit,
            .severity = certain ? Severity::kError : Severity::kWarning,
            .kernel = program_.signature.name,
            .message = std::move(message),
            .context = {std::move(where)}};
  }

  void AddLine(Finding& finding, SiteId site, const std::string& text) const {
    const std::vector<SourceLocation>& frames = program_.sites[site];
    if (frames.empty() && site != kCallSite) finding.context.push_back(text);
    const size_t most_frames = site == kCallSite ? 1 : 3;
    for (size_t i = 0; i < std::min(frames.size(), most_frames); ++i) {
      if (std::ranges::count(finding.labels, frames[i], &Label::location) == 0)
        finding.labels.push_back({frames[i], i == 0 ? text : "called from here"});
    }
  }

  std::string chip_name() const { return std::string(chip_.name); }

  const Program& program_;
  const Chip& chip_;
  MemoryFit fit_;
};

// For a kernel that runs without being compiled first, as in smalti-interp.
class MemoryLimitCheck : public Check {
 public:
  using Check::Check;

  void OnStart() override {
    const Chip& chip = *core_.options().chip;
    fit_ = CheckMemory(core_.program(), chip, chip.default_scoped_vmem_bytes);
    for (const Refusal& refusal : fit_.of_buffers) Report(refusal.finding);
    for (const Refusal& refusal : fit_.of_values) Report(refusal.finding);
  }

 private:
  void Report(const Finding& worded) {
    const auto word = [&](Finding& finding) {
      finding = worded;
      finding.context.erase(finding.context.begin());  // The log names the kernel itself.
    };
    const FindingKey key{FindingKind::kMemoryLimit, kCallSite, kCallSite, &worded};
    if (worded.severity == Severity::kError) {
      core_.log().AddFatal(key, word);
    } else {
      core_.log().Add(key, word);
    }
  }

  MemoryFit fit_;
};

}  // namespace

MemoryFit CheckMemory(const Program& program, const Chip& chip, int64_t scoped_vmem_bytes) {
  return MemoryChecker(program, chip).Run(scoped_vmem_bytes);
}

std::unique_ptr<Observer> MakeMemoryLimitCheck(Core& core) {
  return std::make_unique<MemoryLimitCheck>(core);
}

}  // namespace smalti::interp
