#include "interp/plan/debug_info.h"

#include <algorithm>
#include <ranges>

#include "interp/plan/emit.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace smalti::interp {

namespace {

// The pipeline window of which `index` picks the copy that the body sees, if there is one.
AllocOp WindowIndexedBy(mlir::Value index) {
  const auto is_accessed = [](auto& self, mlir::Operation* op) -> bool {
    return mlir::isa<LoadOp, StoreOp>(op) ||
           (mlir::isa<SliceOp, SqueezeOp, ReshapeOp, RefBitcastOp>(op) &&
            llvm::any_of(op->getUsers(), [&](mlir::Operation* user) { return self(self, user); }));
  };
  for (mlir::Operation* user : index.getUsers()) {
    const auto [ref, indices] =
        llvm::TypeSwitch<mlir::Operation*, std::pair<mlir::Value, mlir::ValueRange>>(user)
            .Case([](SliceOp op) { return std::pair(op.getSource(), op.getOffsets()); })
            .Case<LoadOp, StoreOp>([](auto op) { return std::pair(op.getRef(), op.getIndices()); })
            .Default({});
    auto window = ref ? ref.getDefiningOp<AllocOp>() : nullptr;
    if (window && window.getSlots() && !indices.empty() && indices[0] == index &&
        is_accessed(is_accessed, user))
      return window;
  }
  return nullptr;
}

}  // namespace

DebugScope::DebugScope(Builder& builder, mlir::Block& block)
    : builder_(builder), block_(block), outer_value_(builder.last_debug_value) {
  mlir::Operation* parent = block.getParentOp();
  if (mlir::isa<KernelOp>(parent)) return;
  const SiteId site = builder.SiteOf(parent->getLoc());
  previous_frames_ = builder.program().sites[site];
  for (const mlir::BlockArgument argument : block.getArguments()) {
    const bool counts = mlir::isa<mlir::scf::ForOp>(parent) && argument.getArgNumber() == 0;
    Declare(argument, site, counts ? DebugValue::Role::kCounter : DebugValue::Role::kCarry);
  }
}

void DebugScope::AdvanceTo(mlir::Operation* op) {
  while (current_ != op || op == nullptr) {
    if (current_ != nullptr && !IsFusedIntoUser(current_)) {
      for (const mlir::Value result : current_->getResults())
        Declare(result, builder_.SiteOf(current_->getLoc()), DebugValue::Role::kResult);
    }
    if (block_.empty()) return;
    current_ = current_ == nullptr ? &block_.front() : current_->getNextNode();
    if (current_ == nullptr) return;
    Begin(current_);
  }
}

// As in Python, a line begins when a frame comes to another one, and not when a call returns to it.
void DebugScope::Begin(mlir::Operation* op) {
  if (op->hasTrait<mlir::OpTrait::IsTerminator>() || op->hasTrait<Hint>() ||
      mlir::isa<DeclarationOpInterface>(op))
    return;
  const SiteId site = builder_.SiteOf(op->getLoc());
  const std::vector<SourceLocation> frames = builder_.program().sites[site];
  if (frames.empty()) return;
  const auto same_line = [](const SourceLocation& a, const SourceLocation& b) {
    return a.line == b.line && a.file == b.file;
  };
  int fresh = static_cast<int>(frames.rend() - std::mismatch(frames.rbegin(), frames.rend(),
                                                             previous_frames_.rbegin(),
                                                             previous_frames_.rend(), same_line)
                                                   .first);
  // A line that goes on after its store is in a loop of Python's.
  if (fresh == 0 && has_stored_ && frames.size() == previous_frames_.size()) fresh = 1;
  previous_frames_ = frames;
  has_stored_ = mlir::isa<StoreOp>(op);
  if (fresh == 0) return;
  std::vector<DebugLine>& lines = builder_.program().lines;
  lines.push_back({.site = site, .fresh_frames = fresh, .last_value = builder_.last_debug_value});
  builder_.At(site);
  builder_.Emit({.run = Breakpoints::BeginLine, .a = static_cast<Slot>(lines.size() - 1)});
}

void DebugScope::Declare(mlir::Value value, SiteId site, DebugValue::Role role) {
  if (mlir::isa<RefType>(value.getType())) return;
  mlir::Operation* op = value.getDefiningOp();
  const bool is_remade = op != nullptr && IsRematerialized(op);
  const std::optional<Slot> uniform = is_remade ? builder_.UniformOf(value) : std::nullopt;
  if (is_remade && !uniform) return;
  const AllocOp window = IsVector(value) ? nullptr : WindowIndexedBy(value);
  std::vector<DebugValue>& values = builder_.program().debug_values;
  values.push_back({.site = site,
                    .role = role,
                    .slot = uniform ? *uniform : builder_.Use(value),
                    .is_vector = IsVector(value) && !uniform,
                    .type = builder_.TypeOf(value.getType()),
                    .is_used_elsewhere = llvm::any_of(value.getUsers(),
                                                      [&](mlir::Operation* user) {
                                                        return builder_.SiteOf(user->getLoc()) !=
                                                               site;
                                                      }),
                    .picks_slot_of = window ? AllocOp(window).getName().str() : "",
                    .previous = builder_.last_debug_value});
  builder_.last_debug_value = static_cast<int32_t>(values.size()) - 1;
}

}  // namespace smalti::interp
