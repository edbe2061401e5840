// The caller's side of one run: the grid's size and the arrays, which all of its cores share.
#ifndef SMALTI_INTERP_MACHINE_CALL_H_
#define SMALTI_INTERP_MACHINE_CALL_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "interp/base/core_name.h"
#include "interp/base/dims.h"
#include "interp/base/options.h"
#include "interp/machine/program.h"
#include "interp/memory/storage.h"

namespace smalti::interp {

// The box of the grid that one core runs.
struct GridPartition {
  Dims first;
  Dims shape;
  int64_t steps = 0;
  CoreName core{};
};

class Call {
 public:
  Call(const Program& program, std::span<const void* const> operands,
       std::span<void* const> results, const RunOptions& options);

  const Program& program() const { return program_; }
  const RunOptions& options() const { return options_; }
  const Dims& grid() const { return grid_; }
  // Saturates, for a grid that is too large to run.
  int64_t steps() const { return steps_; }

  // One for each core that runs the kernel.
  std::span<const GridPartition> partitions() const { return partitions_; }

  // In stored form.
  std::byte* array(int index) const { return arrays_[index]; }

  // See RunOptions.
  bool IsUnfilled(const ArrayPlan& array) const;

  // For each block of an output window, 1 + the core's last step that had it, or 0. Empty for
  // inputs, and for windows indexed by element.
  std::span<std::atomic<uint32_t>> visits(int window, int core) {
    return visits_[window * partitions_.size() + core];
  }
  // Forgets the steps that have run.
  void Restart();

  // Hands over the results that had to be kept in another form.
  void Finish();

 private:
  void PartitionGrid();
  void PartitionAmongSubcores();
  std::byte* Bind(const ArrayPlan& array, std::span<const void* const> operands);

  const Program& program_;
  const RunOptions& options_;
  std::span<void* const> results_;
  Dims grid_;
  int64_t steps_ = 1;
  std::vector<GridPartition> partitions_;
  std::vector<std::byte*> arrays_;
  std::vector<Storage> copies_;
  std::vector<std::vector<std::atomic<uint32_t>>> visits_;
};

// How many blocks a window divides its array into, along each axis.
Dims BlockCounts(const Program& program, const WindowPlan& window);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_CALL_H_
