// Catches buffers that cannot all fit in SMEM, or in the VMEM that a kernel may use. It is an error
// if those that the compiler must keep are too large, and a warning if only the rest tip the sum.
// The sizes are those that libtpu reports for a kernel compiled on its own.
// Misses a SparseCore's SMEM, the compiler's spills and temporaries, and an intermediate array that
// XLA keeps wholly in VMEM, whose window then takes no room.
#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/machine/buffer_usage.h"
#include "interp/machine/wording.h"

namespace smalti::interp {

namespace {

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

class MemoryLimitCheck : public Check {
 public:
  using Check::Check;

  void OnStart() override {
    const Chip& chip = *core_.options().chip;
    if (core_.program().is_sparse() && chip.sparse.cores > 0)
      CheckSpace(Space::kVmem, /*of_subcores=*/true, "each subcore's VMEM",
                 chip.sparse.subcore_vmem_bytes);
    if (!core_.program().RunsOn(CoreKind::kTensorCore)) return;
    const int64_t vmem = core_.program().vmem_limit_bytes.value_or(
        core_.options().scoped_vmem_bytes.value_or(chip.default_scoped_vmem_bytes));
    CheckSpace(Space::kSmem, /*of_subcores=*/false, "SMEM", chip.smem_bytes);
    CheckSpace(Space::kVmem, /*of_subcores=*/false, "VMEM", std::min(vmem, chip.vmem_bytes));
  }

 private:
  void CheckSpace(Space space, bool of_subcores, const char* name, int64_t limit) {
    const Chip& chip = *core_.options().chip;
    const std::vector<BufferUse> uses =
        BufferUses(core_.program(), chip, Product(core_.grid()), space, of_subcores);
    if (TotalBytes(uses) <= limit) return;
    const bool certain =
        TotalBytes(uses, [](const BufferUse& use) { return use.kept && !use.may_be_outside; }) >
            limit ||
        TotalBytes(uses, [](const BufferUse& use) { return use.kept; }) >
            std::max(limit, chip.vmem_bytes);
    const auto word = [&](Finding& finding) {
      if (!certain) finding.severity = Severity::kWarning;
      finding.message =
          absl::StrCat("the kernel's buffers take ", DescribeBytes(TotalBytes(uses)), " of ", name,
                       ", and the limit on ", std::string(chip.name), " is ", DescribeBytes(limit));
      constexpr size_t kMostListed = 6;
      for (size_t i = 0; i < std::min(uses.size(), kMostListed); ++i) {
        finding.context.push_back(Describe(uses[i]));
      }
      finding.notes.emplace_back(certain ? "the TPU compiler refuses such a kernel"
                                         : "the TPU compiler refuses such a kernel, unless it can "
                                           "do without some of these buffers");
      finding.help =
          Help(space, TotalBytes(uses) <= chip.vmem_bytes && !core_.program().is_sparse());
    };
    const FindingKey key{FindingKind::kMemoryLimit, kCallSite, kCallSite, uses[0].buffer};
    certain ? core_.log().AddFatal(key, word) : static_cast<void>(core_.log().Add(key, word));
  }

  static const char* Help(Space space, bool can_raise) {
    if (space == Space::kSmem)
      return "pass less, or flatten tables: SMEM pads a matrix to tiles of up to 8 x 128";
    return can_raise ? "use smaller blocks, or raise vmem_limit_bytes in pltpu.CompilerParams"
                     : "use smaller blocks";
  }
};

}  // namespace

std::unique_ptr<Observer> MakeMemoryLimitCheck(Core& core) {
  return std::make_unique<MemoryLimitCheck>(core);
}

}  // namespace smalti::interp
