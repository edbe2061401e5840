// Turns a kernel of the dialect into a program that `Run` executes.
#ifndef SMALTI_INTERP_PLAN_PLAN_H_
#define SMALTI_INTERP_PLAN_PLAN_H_

#include <memory>
#include <string_view>
#include <variant>

#include "interp/finding.h"
#include "interp/run.h"

namespace smalti::interp {

// `source` is a module with one kernel, as text or bytecode; `name` stands for it in messages. The
// finding is `unsupported`, and also covers a source that does not parse or verify.
std::variant<std::shared_ptr<const Program>, Finding> Plan(std::string_view source,
                                                           std::string_view name);

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_PLAN_H_
