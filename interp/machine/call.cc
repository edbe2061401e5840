#include "interp/machine/call.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "interp/memory/packing.h"
#include "interp/memory/strided.h"

namespace smalti::interp {

namespace {

// Between row-major order and that of a TPU's tiles, whose narrow rows alternate within each word.
void Retile(const ArrayPlan& array, const Dims& shape, std::byte* to, const std::byte* from,
            bool to_tiles) {
  const int64_t columns = shape.back();
  if (Product(shape) == 0) return;
  const int64_t packing = 32 / BitsOf(array.spec.type);
  const Dims tiles = {Product(shape) / columns / 8, columns / 128, 8 / packing, 128, packing};
  const Dims in_rows = {8 * columns, 128, packing * columns, 1, columns};
  const Dims in_tiles = DenseStrides(tiles);
  CopyStrided(StoredBytes(array.spec.type), tiles, to, to_tiles ? in_tiles : in_rows, from,
              to_tiles ? in_rows : in_tiles);
}

// Negative if one core runs the whole grid. The choice among `parallel` axes is the one that JAX's
// `emit_pipeline` makes: the first that the cores divide, or else the longest.
int AxisToPartition(const Program& program, const Dims& grid, int cores) {
  const auto by_core = std::ranges::find_if(program.grid, &GridAxis::by_core);
  if (by_core != program.grid.end()) return static_cast<int>(by_core - program.grid.begin());
  int longest = -1;
  for (int axis = 0; axis < grid.size() && cores > 1; ++axis) {
    if (!program.grid[axis].parallel || grid[axis] < cores) continue;
    if (grid[axis] % cores == 0) return axis;
    if (longest < 0 || grid[axis] > grid[longest]) longest = axis;
  }
  return longest;
}

}  // namespace

Dims BlockCounts(const Program& program, const WindowPlan& window) {
  Dims counts = program.arrays[window.array].spec.shape;
  for (int axis = 0; axis < counts.size(); ++axis) {
    const int64_t block = std::max<int64_t>(window.spec.shape[axis], 1);
    counts[axis] = CeilDiv(counts[axis], block);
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
  PartitionGrid();
  for (const ArrayPlan& array : program.arrays) arrays_.push_back(Bind(array, operands));
  for (const WindowPlan& window : program.windows) {
    const bool counted = window.output() && !window.by_element;
    for (size_t core = 0; core < partitions_.size(); ++core) {
      visits_.emplace_back(counted ? Product(BlockCounts(program, window)) : 0);
    }
  }
}

void Call::PartitionAmongSubcores() {
  const auto axis_with = [&](bool GridAxis::* flag) {
    return static_cast<int>(std::ranges::find_if(program_.grid, flag) - program_.grid.begin());
  };
  const int core_axis = axis_with(&GridAxis::by_core);
  const int subcore_axis = axis_with(&GridAxis::by_subcore);
  const auto size_of = [&](int axis) { return axis < grid_.size() ? grid_[axis] : 1; };
  const auto add = [&](CoreName name) {
    GridPartition partition{
        .first = Dims::Filled(grid_.size(), 0), .shape = grid_, .steps = steps_, .core = name};
    for (const auto& [axis, index] :
         {std::pair(core_axis, name.core), {subcore_axis, name.subcore}}) {
      if (axis == grid_.size()) continue;
      partition.first[axis] = index;
      partition.steps /= std::exchange(partition.shape[axis], 1);
    }
    partitions_.push_back(partition);
  };
  if (program_.RunsOn(CoreKind::kTensorCore)) add({});
  for (int32_t core = 0; core < size_of(core_axis); ++core) {
    if (program_.RunsOn(CoreKind::kScalarSubcore)) add({CoreKind::kScalarSubcore, core});
    if (!program_.RunsOn(CoreKind::kVectorSubcore)) continue;
    for (int32_t subcore = 0; subcore < size_of(subcore_axis); ++subcore) {
      add({CoreKind::kVectorSubcore, core, subcore});
    }
  }
}

void Call::PartitionGrid() {
  if (steps_ != 0 && program_.is_sparse()) return PartitionAmongSubcores();
  const int asked = std::min(options_.compat.cores, CoreName::kMost);
  const int available = asked > 0 ? asked : options_.chip->cores_per_device;
  const int axis = steps_ == 0 ? -1 : AxisToPartition(program_, grid_, available);
  GridPartition partition{.first = Dims::Filled(grid_.size(), 0), .shape = grid_, .steps = steps_};
  if (axis < 0) return partitions_.push_back(partition);
  const int64_t size = grid_[axis];
  const int64_t cores = program_.grid[axis].by_core ? size : available;
  for (int64_t core = 0; core < cores; ++core) {
    partition.shape[axis] = size / cores + (core < size % cores ? 1 : 0);
    partition.steps = steps_ / size * partition.shape[axis];
    partition.core.core = static_cast<int32_t>(core);
    partitions_.push_back(partition);
    partition.first[axis] += partition.shape[axis];
  }
}

std::byte* Call::Bind(const ArrayPlan& array, std::span<const void* const> operands) {
  if (array.spec.shape_only) return nullptr;
  const ElementType type = array.spec.type;
  const int64_t count = Product(array.spec.shape);
  const auto* operand =
      array.operand ? static_cast<const std::byte*>(operands[*array.operand]) : nullptr;
  const bool is_as_given = !IsPacked(type) && !array.tiled_shape;
  if (!array.result && !array.spec.written && is_as_given) {
    return const_cast<std::byte*>(operand);
  }
  std::byte* data = array.result && is_as_given
                        ? static_cast<std::byte*>(results_[*array.result])
                        : copies_.emplace_back(count * StoredBytes(type)).data();
  if (operand == data) return data;
  AskForHugePages(data, count * StoredBytes(type));
  if (operand == nullptr && options_.compat.zeroed) std::memset(data, 0, count * StoredBytes(type));
  if (operand == nullptr) return data;
  if (array.tiled_shape) {
    Retile(array, *array.tiled_shape, data, operand, /*to_tiles=*/true);
  } else if (IsPacked(type)) {
    Unpack(BitsOf(type), data, operand, count);
  } else {
    CopyStrided(StoredBytes(type), {count}, data, {1}, operand, {1}, options_.threads);
  }
  return data;
}

bool Call::IsUnfilled(const ArrayPlan& array) const {
  return array.operand && array.result && std::ranges::count(options_.unfilled, *array.operand) > 0;
}

void Call::Restart() {
  if (options_.progress != nullptr) options_.progress->steps_begun = 0;
  for (auto& blocks : visits_) std::ranges::fill(blocks, 0U);
}

void Call::Finish() {
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const ArrayPlan& array = program_.arrays[i];
    if (!array.result || array.spec.shape_only) continue;
    auto* result = static_cast<std::byte*>(results_[*array.result]);
    if (array.tiled_shape) {
      Retile(array, *array.tiled_shape, result, arrays_[i], /*to_tiles=*/false);
    } else if (IsPacked(array.spec.type)) {
      Pack(BitsOf(array.spec.type), result, arrays_[i], Product(array.spec.shape));
    }
  }
}

}  // namespace smalti::interp
