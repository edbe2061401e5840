// Turns a kernel of the dialect into a program that `Run` executes.
#ifndef SMALTI_INTERP_PLAN_PLAN_H_
#define SMALTI_INTERP_PLAN_PLAN_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "interp/diagnostics/finding.h"
#include "interp/runtime/run.h"
#include "target/figures.h"

namespace smalti::interp {

// What a program does besides running the kernel. With either, each op is an instruction of its
// own.
enum class Instrumentation : uint8_t {
  kNone,
  kDebugging,  // It can stop at each line, and keeps every value for as long as it is in scope.
  kTracing,    // It needs a tape, on which it writes where its data comes from.
};

struct PlanOptions {
  const Figures* figures = nullptr;  // Given those of a chip, the program can be timed on it.
  // The program computes only what decides its time, and its results are meaningless.
  bool dry = false;
  // For tests to compare the fast paths with. Every vector and window is a dense copy, each op is
  // an instruction of its own, and the steps run in order.
  bool plain = false;
  const Chip* chip = nullptr;  // Given one, the program has what its compiler would refuse.
  Instrumentation instrumentation = Instrumentation::kNone;
  bool counts_blocks = false;  // For coverage.
};

using Planned = std::variant<std::shared_ptr<const Program>, Finding>;

// `source` is a module with one kernel, as text or bytecode; `name` stands for it in messages. The
// finding is `memory-limit` for a vast buffer, and otherwise `unsupported`, even for a source that
// does not parse or verify.
Planned Plan(std::string_view source, std::string_view name, const PlanOptions& options = {});

// What is wrong with a source that does not parse or verify.
std::optional<Label> MistakeIn(std::string_view source, std::string_view name);

// The kernel's text, with locations from which the TPU compiler's dump shows each instruction's
// segment: the file "segment", at the line of its number plus 1.
std::variant<std::string, Finding> LabelSegments(std::string_view source, std::string_view name);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_PLAN_H_
