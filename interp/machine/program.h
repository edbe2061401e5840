// A planned kernel: flat code over numbered slots, and the buffers that it runs on.
#ifndef SMALTI_INTERP_MACHINE_PROGRAM_H_
#define SMALTI_INTERP_MACHINE_PROGRAM_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "interp/base/core_name.h"
#include "interp/base/dims.h"
#include "interp/base/options.h"
#include "interp/base/signature.h"
#include "interp/base/source_location.h"
#include "interp/diagnostics/refusal.h"
#include "interp/machine/live_values.h"
#include "interp/machine/segment.h"
#include "interp/machine/values.h"
#include "interp/memory/buffer.h"

namespace smalti::interp {

class Core;
struct Flow;
struct Instruction;

// Returns the next instruction, or null if the code ends or the core has stopped.
using Handler = const Instruction* (*)(Core&, const Instruction*);

// Returns from a handler with what `next` leads to. A CPU predicts a jump of each handler's own
// better than one call for them all.
#if __has_cpp_attribute(clang::musttail)
#define SMALTI_RUN_NEXT(core, next) [[clang::musttail]] return (next)->run(core, next)
#else
#define SMALTI_RUN_NEXT(core, next) return next
#endif

// Scalar and control instructions need only their slots; the others keep their details in `op`.
struct Instruction {
  Handler run = nullptr;
  const void* op = nullptr;
  Slot result = 0;
  Slot a = kZeroSlot;
  Slot b = kZeroSlot;
  Slot c = kZeroSlot;
  int32_t jump = 0;  // From this instruction.
  SiteId site = kCallSite;
};

// A value of a program that is planned for debugging.
struct DebugValue {
  enum class Role : uint8_t { kResult, kCounter, kCarry };

  SiteId site;  // Of its op, or of its loop.
  Role role;
  Slot slot;
  bool is_vector;  // A splat has its scalar's slot.
  const ValueType* type;
  bool is_used_elsewhere;     // Than at its own site.
  std::string picks_slot_of;  // The name of a pipeline's window, or empty.
  int32_t previous;           // In scope where it is defined, or -1.
};

// A place where it can stop.
struct DebugLine {
  SiteId site;
  int fresh_frames;    // How many of the innermost frames have just come to their lines.
  int32_t last_value;  // In scope here, or -1.
};

// Ops that run together, in a program that is planned for coverage.
struct CountedBlock {
  int32_t parent;             // The block around it, or -1 for the body.
  SiteId branch;              // Of the `scf.if` whose first block it is, or else kCallSite.
  std::vector<SiteId> sites;  // Of its own ops.
};

struct GridAxis {
  std::optional<int64_t> size;  // Absent if an operand gives it.
  bool parallel = false;
  bool by_core = false;  // It has one point for each core.
  bool by_subcore = false;
  Slot position = 0;
};

// An operand, a result, or both if they are aliased.
struct ArrayPlan {
  BufferSpec spec;
  std::optional<int> operand;
  std::optional<int> result;
  std::vector<Slot> refs;  // Those that are the array itself.
  // The caller's shape, if the kernel sees the elements in the order of a TPU's tiles.
  std::optional<Dims> tiled_shape{};

  bool is_result_without_window() const { return result && !refs.empty(); }
};

struct WindowPlan {
  BufferSpec spec;
  int array = 0;
  Slot ref = 0;
  std::vector<Slot> index;  // Where the index maps leave the block's index.
  SiteId index_site = kCallSite;
  bool by_element = false;  // The index counts elements of the padded array, not blocks.
  Dims low_padding;
  Dims high_padding;
  bool refetched = false;  // An output that is fetched again when the grid returns to a block.
  int copies = 1;          // How many a TPU keeps on chip.
  uint32_t grid_axes = 0;  // A bit for each that its index map uses.
  bool may_borrow = true;  // It may point into its array, where that is safe, instead of copying.

  bool output() const { return spec.role == Role::kOutput; }
};

// Scratch, a scoped allocation, or semaphores that outlive the call.
struct LocalPlan {
  BufferSpec spec;
  std::optional<Slot> ref;  // Absent for one that an instruction hands out.
  std::optional<CoreKind> owner{};
  std::optional<int> keys{};   // The array that says which persistent semaphores these are.
  bool shares_memory = false;  // It lies within a larger group of its union.
};

// What the author has said of the loads and stores at one site.
struct AccessPromises {
  bool no_store = false;
  bool no_dependences = false;
  bool adds = false;  // In one step, so that their order does not matter.
};

struct Program {
  Signature signature;
  // Each site's Python frames, innermost first.
  std::vector<std::vector<SourceLocation>> sites;
  std::vector<CoreKind> core_kinds;  // Those that run it.
  std::vector<GridAxis> grid;
  std::deque<ArrayPlan> arrays;
  std::deque<WindowPlan> windows;
  std::deque<LocalPlan> locals;
  // The refs that the kernel takes, by name.
  std::vector<std::pair<std::string, Slot>> declared;
  // Sets of `locals` that are allocated at one time, besides the scratch.
  std::vector<std::vector<int>> scoped_sets;
  std::optional<int64_t> vmem_limit_bytes;
  std::map<SiteId, AccessPromises> promises;

  bool has_remote_ops = false;       // It may signal another core, or be signalled by one.
  bool communicates = false;         // It may do so with another device.
  bool starts_with_barrier = false;  // It first waits for every device of the computation.
  bool passes_semaphores = false;    // It takes or returns some.
  bool prints = false;
  int64_t collective_id = 0;

  std::vector<Instruction> index_maps;
  std::vector<Instruction> body;
  std::vector<ScalarValue> scalars{1};  // With the constants in place.
  int vector_slots = 0;
  int ref_slots = 0;
  std::deque<ValueType> value_types;
  std::vector<std::shared_ptr<const void>> ops;

  std::vector<Refusal> refusals;  // Only if it is planned for a chip.
  LiveValues live_values;         // Likewise.
  std::vector<Segment> segments;  // Only if it is planned for timing.
  std::vector<DebugLine> lines;   // Only if it is planned for debugging.
  std::vector<DebugValue> debug_values;
  std::vector<CountedBlock> counted_blocks;
  std::vector<const Flow*> flows;  // Only if it is planned for tracing.
  // For a dry run, the kernel with all its ops, whose buffers are those that a TPU would need.
  std::shared_ptr<const Program> whole;

  // Whether steps affect one another in ways that undefined values do not reveal.
  bool steps_in_order = false;
  int64_t most_vector_bytes = 0;  // At one time, were none of them a view.
  double work_per_step = 0;       // Roughly, in elements.
  // Set once running parts of the grid side by side has had to be undone.
  mutable std::atomic<bool> speculation_failed = false;

  bool RunsOn(CoreKind kind) const { return std::ranges::count(core_kinds, kind) > 0; }
  bool is_sparse() const {
    return RunsOn(CoreKind::kScalarSubcore) || RunsOn(CoreKind::kVectorSubcore);
  }
  AccessPromises PromisesAt(SiteId site) const {
    const auto found = promises.find(site);
    return found == promises.end() ? AccessPromises{} : found->second;
  }
  bool needs_pod() const { return communicates || passes_semaphores; }
  bool IsWrittenByBlock(int array) const {
    return std::ranges::any_of(windows, [&](const WindowPlan& window) {
      return window.array == array && window.output() && !window.by_element;
    });
  }
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_PROGRAM_H_
