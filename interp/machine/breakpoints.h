// Stops a core at the user's lines or at an error, and shows a debugger its state.
#ifndef SMALTI_INTERP_MACHINE_BREAKPOINTS_H_
#define SMALTI_INTERP_MACHINE_BREAKPOINTS_H_

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "interp/base/options.h"
#include "interp/diagnostics/finding.h"
#include "interp/machine/observer.h"
#include "interp/machine/program.h"

namespace smalti::interp {

// A copy in stored form, with poison for what is undefined. Semaphores are their counts.
struct Contents {
  ArraySpec spec;
  std::vector<std::byte> data;
};

struct RefState {
  Contents contents;
  bool has_slots = false;
  std::optional<Dims> block_index{};   // Of a window.
  std::vector<std::string> fetched{};  // What each slot of a pipeline's input was filled from.
};

// It is valid only while the core is stopped.
struct Pause {
  Core& core;
  SiteId site;
  const DebugLine* line;         // The latest to begin, if any has.
  std::vector<int> breakpoints;  // The indices of those of the options that fire here.
  const Finding* error = nullptr;

  std::vector<RefState> Refs() const;
  Contents ValueOf(const DebugValue& value) const;
};

// Any thread may call it.
class Debugger {
 public:
  virtual ~Debugger() = default;

  virtual bool wants_every_line() const = 0;
  // Returning false interrupts the kernel.
  virtual bool OnPause(const Pause& pause) = 0;
};

class Breakpoints {
 public:
  Breakpoints(const Program& program, const RunOptions& options);

  // The indices of the options' breakpoints whose lines are in this kernel.
  const std::vector<int>& found() const { return found_; }
  // The handler of an instruction whose `a` indexes the program's lines.
  static const Instruction* BeginLine(Core& core, const Instruction* instruction);
  void OnError(Core& core, const Finding& error);

  // For each window of a pipeline, what its slots were filled from.
  absl::flat_hash_map<const Buffer*, std::vector<std::string>> fetched;

 private:
  std::vector<std::vector<int>> at_line_;
  std::vector<int> at_errors_;
  std::vector<int> found_;
  const DebugLine* line_ = nullptr;
};

// Keeps the core's `Breakpoints::fetched`.
std::unique_ptr<Observer> MakeFetchWatcher(Core& core);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_BREAKPOINTS_H_
