// The options of one run.
#ifndef SMALTI_INTERP_BASE_OPTIONS_H_
#define SMALTI_INTERP_BASE_OPTIONS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "interp/base/finding_kind.h"
#include "interp/base/source_location.h"
#include "target/chips.h"

namespace smalti::interp {

class Debugger;
class Tape;
struct Timing;

// A finding that the user has accepted.
struct Acceptance {
  FindingKind kind;
  std::string kernel{};  // Empty if there is a line.
  LinePattern line{};
  std::string reason{};
};

enum class Numerics : uint8_t {
  kTpu,
  kExact,
  kRough,  // As kTpu, but transcendentals err as much as the chip's.
};

struct Breakpoint {
  std::optional<LinePattern> line;  // Without one, it stops at each error.
  // The leading coordinates at which to stop, of the grid and then of a pipeline; empty for all.
  std::vector<int64_t> grid_point;
  std::string text;  // As the user typed it.
};

// For another thread to watch.
struct Progress {
  std::atomic<int64_t> steps_begun = 0;
  std::atomic<int64_t> steps = 0;
};

// Ways in which JAX's interpreter can be told to differ from a TPU.
struct InterpretParamsCompat {
  int cores = 0;               // How many split a `parallel` axis, if not the chip's number.
  bool zeroed = false;         // Memory holds zeros where it would be undefined.
  bool stray_reads = false;    // What is read outside a buffer is as if never written.
  bool padded_bounds = false;  // Loads and stores may reach the padding of a buffer's last tiles.
  bool races_warn = false;
};

struct RunOptions {
  const Chip* chip = nullptr;  // Required.
  Numerics numerics = Numerics::kTpu;
  // Whether a gather's indices count modulo its axis. Otherwise a stray one's value is undefined.
  bool gathers_wrap = true;
  CheckSet checks = DefaultChecks();
  int threads = 1;
  int32_t device_id = 0;  // Its place in the mesh.
  uint64_t seed = 0;      // Which of the legal orders the cores and devices run in.
  // The kernel stops soon after this turns true.
  const std::atomic<bool>* interrupt = nullptr;
  // Takes each line that the kernel prints. The default writes to standard output.
  std::function<void(std::string_view)> print{};
  std::vector<Acceptance> accepted{};
  bool runs_past_errors = false;  // As if they were accepted.
  // Aliased operands that stand for poison, but whose memory does not hold it yet.
  std::vector<int64_t> unfilled{};
  std::vector<Breakpoint> breakpoints{};
  Debugger* debugger = nullptr;  // Required with breakpoints.
  Progress* progress = nullptr;
  InterpretParamsCompat compat{};
  Timing* timing = nullptr;  // For a program that is planned for timing. It gets the profile.
  Tape* tape = nullptr;      // Required for one that is planned for tracing.
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_BASE_OPTIONS_H_
