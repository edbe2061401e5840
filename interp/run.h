// Runs a planned kernel. No MLIR is needed from here on.
#ifndef SMALTI_INTERP_RUN_H_
#define SMALTI_INTERP_RUN_H_

#include <atomic>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "dialect/chips.h"
#include "interp/acceptance.h"
#include "interp/element_type.h"
#include "interp/finding.h"

namespace smalti::interp {

struct Program;
struct Timing;

struct ArraySpec {
  std::string name;
  ElementType type;
  std::vector<int64_t> shape;
  bool hollow = false;  // A dry run does without it, and takes a null pointer.
};

// A kernel as its caller sees it. The operands are the grid's dynamic bounds (i32 scalars), then
// the prefetched scalars, then the inputs.
struct Signature {
  std::string name;
  std::vector<ArraySpec> operands;
  std::vector<ArraySpec> results;
};
const Signature& SignatureOf(const Program& program);
// Whether the kernel deals with other devices, or hands semaphores to other calls.
bool NeedsPod(const Program& program);

enum class Numerics : uint8_t { kTpu, kExact };

// Indexed by FindingKind. What stops a kernel for good, as `deadlock` does, is reported whatever it
// holds.
using CheckSet = std::bitset<static_cast<size_t>(FindingKind::kCount)>;
CheckSet DefaultChecks();

struct Breakpoint {
  LinePattern line;
  std::vector<int64_t> grid_point;  // The leading coordinates at which to stop; empty for all.
};

// A copy in stored form, with poison for what is undefined. Semaphores are their counts.
struct RefContents {
  ArraySpec spec;
  std::vector<std::byte> data;
};

// A kernel that has stopped before a line.
struct Pause {
  std::string kernel;
  SourceLocation location;
  std::vector<int64_t> grid_point;
  std::vector<RefContents> refs;
};

// For another thread to watch.
struct Progress {
  std::atomic<int64_t> steps_begun = 0;
  std::atomic<int64_t> steps = 0;
};

// Ways in which JAX's interpreter can be told to differ from a TPU.
struct Leniency {
  int cores = 0;               // How many split a `parallel` axis, if not the chip's number.
  bool zeroed = false;         // Memory holds zeros where it would be undefined.
  bool stray_reads = false;    // What is read outside a buffer is as if never written.
  bool padded_bounds = false;  // Loads and stores may reach the padding of a buffer's last tiles.
  bool races_warn = false;
};

struct RunOptions {
  const Chip* chip = nullptr;  // Required.
  Numerics numerics = Numerics::kTpu;
  CheckSet checks = DefaultChecks();
  int threads = 1;
  int32_t device_id = 0;  // Its place in the mesh.
  uint64_t seed = 0;      // Which of the legal orders the cores and devices run in.
  // The VMEM of a kernel that sets no limit of its own, if the program has changed the chip's.
  std::optional<int64_t> scoped_vmem_bytes{};
  // The kernel stops soon after this turns true.
  const std::atomic<bool>* interrupt = nullptr;
  // Takes each line that the kernel prints. The default writes to standard output.
  std::function<void(std::string_view)> print{};
  std::vector<Acceptance> accepted{};
  std::vector<Breakpoint> breakpoints{};
  // Required with breakpoints. Returning false interrupts the kernel.
  std::function<bool(const Pause&)> on_break{};
  Progress* progress = nullptr;
  Leniency leniency{};
  Timing* timing = nullptr;  // For a program that is planned for timing. It gets the profile.
};

struct RunResult {
  std::vector<Finding> findings{};
  std::vector<Finding> accepted{};
  std::vector<int> breakpoints_found{};  // The indices of those that are in this kernel.
  // Where the kernel was when it was interrupted; empty if it was not.
  std::string interrupted_at{};
};

// Arrays are dense and row-major, as SignatureOf describes them, with types narrower than a byte
// packed as XLA packs them. A result may be the very memory of the operand that it aliases; no
// other operand is ever written. Any number of threads may run one program at once. The device is
// alone, and nothing outlives the call: see Pod for more.
RunResult Run(const Program& program, std::span<const void* const> operands,
              std::span<void* const> results, const RunOptions& options);

// Makes the results undefined, for a call that is not to run.
void Abandon(const Program& program, std::span<const void* const> operands,
             std::span<void* const> results, const RunOptions& options);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_RUN_H_
