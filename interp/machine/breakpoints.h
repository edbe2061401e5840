// Stops a core at the user's lines, by running a copy of its code in which those are trapped.
#ifndef SMALTI_INTERP_MACHINE_BREAKPOINTS_H_
#define SMALTI_INTERP_MACHINE_BREAKPOINTS_H_

#include <vector>

#include "interp/base/options.h"
#include "interp/machine/program.h"

namespace smalti::interp {

class Breakpoints {
 public:
  Breakpoints(const Program& program, const RunOptions& options);

  bool empty() const { return code_.empty(); }
  const Instruction* code() const { return code_.data(); }
  // The indices of the options' breakpoints that are in this kernel.
  const std::vector<int>& found() const { return found_; }

 private:
  struct Trap {
    int32_t instruction;
    const Breakpoint* breakpoint;
    const SourceLocation* location;
  };

  static const Instruction* Trapped(Core& core, const Instruction* instruction);
  void Set(const Program& program, const Breakpoint& breakpoint);

  std::vector<Instruction> code_;
  std::vector<Trap> traps_;
  std::vector<int> found_;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_MACHINE_BREAKPOINTS_H_
