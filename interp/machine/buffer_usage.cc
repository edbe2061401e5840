#include "interp/machine/buffer_usage.h"

#include <algorithm>
#include <utility>

#include "interp/memory/tiles.h"

namespace smalti::interp {

int64_t PlainBytes(const BufferSpec& buffer) {
  return Product(buffer.shape) * BitsOf(buffer.type) / 8;
}

int64_t PaddedBytes(const BufferSpec& buffer) {
  if (buffer.shape.size() == 1 && buffer.space != Space::kVmem) return PlainBytes(buffer);
  int64_t bits = BitsOf(buffer.type);
  for (int axis = 0; axis < buffer.shape.size(); ++axis) bits *= PaddedSize(buffer, axis, Tiling{});
  return bits / 8;
}

int64_t TotalBytes(const std::vector<BufferUse>& uses, bool (*counts)(const BufferUse&)) {
  int64_t total = 0;
  for (const BufferUse& use : uses) total += counts == nullptr || counts(use) ? use.bytes() : 0;
  return total;
}

std::vector<BufferUse> BufferUses(const Program& planned, const Chip& chip, Space space,
                                  bool of_subcores) {
  const Program& program = planned.whole ? *planned.whole : planned;
  const auto add_local = [&](std::vector<BufferUse>& uses, const LocalPlan& local) {
    const BufferSpec& spec = local.spec;
    const bool is_subcores =
        local.owner ? local.owner != CoreKind::kTensorCore : program.is_sparse();
    if (local.shares_memory || is_subcores != of_subcores) return;
    // The compiler drops a buffer that nothing reads, and may keep one in registers.
    const bool is_shared = spec.space == Space::kVmemShared;
    const int sharers = is_shared ? chip.sparse.subcores : static_cast<int>(of_subcores);
    if ((spec.space == space || is_shared) && (spec.kept || (spec.read && spec.written)) &&
        !spec.forwarded)
      uses.push_back({&spec, 1, spec.kept, false, sharers});
  };
  std::vector<BufferUse> uses;
  for (const std::vector<int>& set : program.scoped_sets) {
    std::vector<BufferUse> scoped;
    for (int local : set) add_local(scoped, program.locals[local]);
    if (TotalBytes(scoped) > TotalBytes(uses)) uses = std::move(scoped);
  }
  for (const LocalPlan& local : program.locals) {
    if (local.spec.role == Role::kScratch) add_local(uses, local);
  }
  for (const WindowPlan& window : program.windows) {
    if (window.spec.space != space || program.is_sparse() != of_subcores) continue;
    const BufferSpec& array = program.arrays[window.array].spec;
    const bool whole = window.spec.shape == array.shape;
    const bool moves = !whole || window.by_element;
    BufferUse& use = uses.emplace_back(BufferUse{&window.spec, moves ? window.copies : 1, true});
    use.sharers = static_cast<int>(of_subcores);
    // XLA may keep the array itself on chip, outside the kernel's limit. It does so of its own
    // accord for one that it first has to lay out anew.
    const bool laid_out_anew =
        PaddedBytes(array) > PlainBytes(array) && PaddedBytes(array) <= chip.vmem_bytes;
    use.may_be_outside = space == Space::kVmem && (whole || laid_out_anew);
  }
  std::ranges::sort(uses, {},
                    [](const BufferUse& use) { return std::pair(-use.bytes(), use.buffer->name); });
  return uses;
}

}  // namespace smalti::interp
