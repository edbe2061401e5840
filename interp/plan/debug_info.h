// Where the lines of a block begin, and which values are in scope at each.
#ifndef SMALTI_INTERP_PLAN_DEBUG_INFO_H_
#define SMALTI_INTERP_PLAN_DEBUG_INFO_H_

#include "interp/plan/builder.h"
#include "mlir/IR/Block.h"

namespace smalti::interp {

class DebugScope {
 public:
  DebugScope(Builder& builder, mlir::Block& block);
  DebugScope(const DebugScope&) = delete;
  DebugScope& operator=(const DebugScope&) = delete;
  ~DebugScope() { builder_.last_debug_value = outer_value_; }

  // The ops before `op` have been emitted, and it is next. Null stands for the block's end.
  void AdvanceTo(mlir::Operation* op);

 private:
  void Begin(mlir::Operation* op);
  void Declare(mlir::Value value, SiteId site, DebugValue::Role role);

  Builder& builder_;
  mlir::Block& block_;
  int32_t outer_value_;
  mlir::Operation* current_ = nullptr;
  std::vector<SourceLocation> previous_frames_;
  bool has_stored_ = false;
};

}  // namespace smalti::interp

#endif  // SMALTI_INTERP_PLAN_DEBUG_INFO_H_
