#include "interp/exec/call.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <memory>

#include "interp/memory/packing.h"

namespace smalti::interp {

namespace {

// A large result is usually fresh memory, and faulting it in 4 KiB at a time can cost more than the
// kernel. This is only advice, and changes no contents.
void AskForHugePages([[maybe_unused]] std::byte* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = size_t{2} << 20;
  void* first = data;
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, first, bytes) != nullptr) {
    madvise(first, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
}

}  // namespace

Dims BlockCounts(const Program& program, const WindowPlan& window) {
  Dims counts = program.arrays[window.array].spec.shape;
  for (int axis = 0; axis < counts.size(); ++axis) {
    const int64_t block = std::max<int64_t>(window.spec.shape[axis], 1);
    counts[axis] = (counts[axis] + block - 1) / block;
  }
  return counts;
}

Call::Call(const Program& program, std::span<const void* const> operands,
           std::span<void* const> results, const RunOptions& options)
    : program_(program), options_(options), results_(results) {
  int next_bound = 0;
  for (const GridAxis& axis : program.grid) {
    const int64_t size =
        axis.size ? *axis.size : *static_cast<const int32_t*>(operands[next_bound++]);
    grid_.push_back(std::max<int64_t>(size, 0));
    if (__builtin_mul_overflow(steps_, grid_.back(), &steps_)) {
      steps_ = std::numeric_limits<int64_t>::max();
    }
  }
  if (options.progress != nullptr) options.progress->steps = steps_;
  for (const ArrayPlan& array : program.arrays) arrays_.push_back(Bind(array, operands));
  for (const WindowPlan& window : program.windows) {
    const bool counted = window.output() && !window.by_element;
    visits_.emplace_back(counted ? Product(BlockCounts(program, window)) : 0);
  }
}

std::byte* Call::Bind(const ArrayPlan& array, std::span<const void* const> operands) {
  const ElementType type = array.spec.type;
  const int64_t count = Product(array.spec.shape);
  const auto* operand =
      array.operand ? static_cast<const std::byte*>(operands[*array.operand]) : nullptr;
  if (!array.result && !array.spec.written && !IsPacked(type)) {
    return const_cast<std::byte*>(operand);
  }
  std::byte* data = array.result && !IsPacked(type)
                        ? static_cast<std::byte*>(results_[*array.result])
                        : copies_.emplace_back(count * StoredBytes(type)).data();
  if (operand == data) return data;
  AskForHugePages(data, count * StoredBytes(type));
  if (operand == nullptr) return data;
  if (IsPacked(type)) {
    Unpack(BitsOf(type), data, operand, count);
  } else {
    std::memcpy(data, operand, count * StoredBytes(type));
  }
  return data;
}

void Call::Restart() {
  if (options_.progress != nullptr) options_.progress->steps_begun = 0;
  for (auto& blocks : visits_) std::ranges::fill(blocks, 0U);
}

void Call::Finish() {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const ArrayPlan& array = program_.arrays[i];
    if (!array.result || !IsPacked(array.spec.type)) continue;
    Pack(BitsOf(array.spec.type), static_cast<std::byte*>(results_[*array.result]), arrays_[i],
         Product(array.spec.shape));
  }
}

}  // namespace smalti::interp
