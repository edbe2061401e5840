// Catches buffers that cannot all fit in SMEM, or in the VMEM that a kernel may use. It is an error
// if those that the compiler must keep are too large, and a warning if only the rest tip the sum.
// The sizes are those that libtpu reports for a kernel compiled on its own.
// Misses a SparseCore's SMEM, the compiler's spills and temporaries, and an intermediate array that
// XLA keeps wholly in VMEM, whose window then takes no room.
#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "interp/checks/checks.h"
#include "interp/exec/wording.h"
#include "interp/memory/tiles.h"

namespace smalti::interp {

namespace {

int64_t PlainBytes(const BufferSpec& buffer) {
  return Product(buffer.shape) * BitsOf(buffer.type) / 8;
}

// The least that the buffer takes, with its tiles' padding.
int64_t PaddedBytes(const BufferSpec& buffer) {
  if (buffer.shape.size() == 1 && buffer.space != Space::kVmem) return PlainBytes(buffer);
  int64_t bits = BitsOf(buffer.type);
  for (int axis = 0; axis < buffer.shape.size(); ++axis) bits *= PaddedSize(buffer, axis, Tiling{});
  return bits / 8;
}

struct Use {
  const BufferSpec* buffer;
  int copies;
  bool kept;                    // The compiler cannot do without it.
  bool may_be_outside = false;  // It needs room on the chip, but perhaps not within the limit.
  int sharers = 0;              // On a SparseCore, how many subcores' VMEM it is spread over.

  // A SparseCore's padding is not counted.
  int64_t each() const {
    return sharers > 0 ? PlainBytes(*buffer) / sharers : PaddedBytes(*buffer);
  }
  int64_t bytes() const { return each() * copies; }
};

int64_t Total(const std::vector<Use>& uses, bool (*counts)(const Use&) = nullptr) {
  int64_t total = 0;
  for (const Use& use : uses) total += counts == nullptr || counts(use) ? use.bytes() : 0;
  return total;
}

std::string Describe(const Use& use) {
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
                 chip.sparse.subcoreVmemBytes);
    if (!core_.program().RunsOn(CoreKind::kTensorCore)) return;
    const int64_t vmem = core_.program().vmem_limit_bytes.value_or(
        core_.options().scoped_vmem_bytes.value_or(chip.defaultScopedVmemBytes));
    CheckSpace(Space::kSmem, /*of_subcores=*/false, "SMEM", chip.smemBytes);
    CheckSpace(Space::kVmem, /*of_subcores=*/false, "VMEM", std::min(vmem, chip.vmemBytes));
  }

  // At the moment when most is allocated.
  std::vector<Use> UsesOf(Space space, bool of_subcores) const {
    const Program& program = core_.program().whole ? *core_.program().whole : core_.program();
    const auto add_local = [&](std::vector<Use>& uses, const LocalPlan& local) {
      const BufferSpec& spec = local.spec;
      const bool is_subcores =
          local.owner ? local.owner != CoreKind::kTensorCore : program.is_sparse();
      if (local.shares_memory || is_subcores != of_subcores) return;
      // The compiler drops a buffer that nothing reads, and may keep one in registers.
      const bool is_shared = spec.space == Space::kVmemShared;
      const int sharers =
          is_shared ? core_.options().chip->sparse.subcores : static_cast<int>(of_subcores);
      if ((spec.space == space || is_shared) && (spec.kept || (spec.read && spec.written)))
        uses.push_back({&spec, 1, spec.kept, false, sharers});
    };
    std::vector<Use> uses;
    for (const std::vector<int>& set : program.scoped_sets) {
      std::vector<Use> scoped;
      for (int local : set) add_local(scoped, program.locals[local]);
      if (Total(scoped) > Total(uses)) uses = std::move(scoped);
    }
    for (const LocalPlan& local : program.locals) {
      if (local.spec.role == Role::kScratch) add_local(uses, local);
    }
    for (const WindowPlan& window : program.windows) {
      if (window.spec.space != space || program.is_sparse() != of_subcores) continue;
      const BufferSpec& array = program.arrays[window.array].spec;
      const bool whole = window.spec.shape == array.shape;
      const bool moves = Product(core_.grid()) > 1 && (!whole || window.by_element);
      Use& use = uses.emplace_back(Use{&window.spec, moves ? window.copies : 1, true});
      use.sharers = static_cast<int>(of_subcores);
      // XLA may keep the array itself on chip, outside the kernel's limit. It does so of its own
      // accord for one that it first has to lay out anew.
      const bool laid_out_anew = PaddedBytes(array) > PlainBytes(array) &&
                                 PaddedBytes(array) <= core_.options().chip->vmemBytes;
      use.may_be_outside = space == Space::kVmem && (whole || laid_out_anew);
    }
    std::ranges::sort(uses, {},
                      [](const Use& use) { return std::pair(-use.bytes(), use.buffer->name); });
    return uses;
  }

 private:
  void CheckSpace(Space space, bool of_subcores, const char* name, int64_t limit) {
    const std::vector<Use> uses = UsesOf(space, of_subcores);
    if (Total(uses) <= limit) return;
    const Chip& chip = *core_.options().chip;
    const bool certain =
        Total(uses, [](const Use& use) { return use.kept && !use.may_be_outside; }) > limit ||
        Total(uses, [](const Use& use) { return use.kept; }) > std::max(limit, chip.vmemBytes);
    const auto word = [&](Finding& finding) {
      if (!certain) finding.severity = Severity::kWarning;
      finding.message =
          absl::StrCat("the kernel's buffers take ", DescribeBytes(Total(uses)), " of ", name,
                       ", and the limit on ", std::string(chip.name), " is ", DescribeBytes(limit));
      constexpr size_t kMostListed = 6;
      for (size_t i = 0; i < std::min(uses.size(), kMostListed); ++i) {
        finding.context.push_back(Describe(uses[i]));
      }
      finding.notes.emplace_back(certain ? "the TPU compiler refuses such a kernel"
                                         : "the TPU compiler refuses such a kernel, unless it can "
                                           "do without some of these buffers");
      finding.help = Help(space, Total(uses) <= chip.vmemBytes && !core_.program().is_sparse());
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

int64_t VmemBytesOf(Core& core) {
  return Total(
      MemoryLimitCheck(core).UsesOf(Space::kVmem, core.name().kind != CoreKind::kTensorCore));
}

std::unique_ptr<Observer> MakeMemoryLimitCheck(Core& core) {
  return std::make_unique<MemoryLimitCheck>(core);
}

}  // namespace smalti::interp
