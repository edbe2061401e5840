// The kernel's grid, operands, results and scratch.
#include "absl/strings/str_cat.h"
#include "dialect/effects.h"
#include "dialect/source.h"
#include "interp/machine/wording.h"
#include "interp/ops/scalar.h"
#include "interp/plan/cost/dry_run.h"
#include "interp/plan/emit.h"
#include "mlir/IR/Matchers.h"

namespace smalti::interp {

namespace {

// Many times what any chip has. Larger buffers are refused even with the checks off, before the
// host runs out of memory.
constexpr int64_t kMaxOnChipBytes = int64_t{2} << 30;

Space SpaceOf(RefType type) {
  switch (type.getSpace()) {
    case MemorySpace::Vmem:
      return Space::kVmem;
    case MemorySpace::Smem:
      return Space::kSmem;
    case MemorySpace::Cmem:
      return Space::kCmem;
    case MemorySpace::VmemShared:
      return Space::kVmemShared;
    case MemorySpace::Semaphore:
      return Space::kSemaphore;
    default:
      return Space::kHbm;
  }
}

BufferSpec SpecOf(Builder& builder, mlir::Value ref, std::string name, Role role) {
  const auto type = mlir::cast<RefType>(ref.getType());
  builder.At(ref.getDefiningOp());
  BufferSpec spec{.name = std::move(name),
                  .role = role,
                  .space = SpaceOf(type),
                  .type = ElementTypeOf(type),
                  .shape = DimsOf(type.getShape()),
                  .site = builder.site(),
                  .counts_bytes = mlir::isa<DmaSemaphoreType>(type.getElementType()),
                  .shape_only = IsShapeOnly(ref)};
  if (auto allocation = ref.getDefiningOp<AllocOp>()) {
    if (allocation.getPipelineInput()) spec.pipeline = PipelineRole::kInput;
    if (allocation.getPipelineOutput()) spec.pipeline = PipelineRole::kOutput;
    spec.has_slots = allocation.getSlots() && !spec.shape.empty();
  }
  AnalyzeUses(builder.program(), ref, spec);
  const int64_t bytes =
      Product(spec.shape) * (type.holdsSemaphores() ? sizeof(Semaphore) : StoredBytes(spec.type));
  if (spec.space != Space::kHbm && bytes > kMaxOnChipBytes) {
    builder.Fail(FindingKind::kMemoryLimit,
                 absl::StrCat(DescribeBuffer(spec), ", far more than any chip holds"));
  }
  return spec;
}

std::string NameOf(DeclarationOpInterface declaration, const char* role, size_t index) {
  return declaration.getName().empty() ? absl::StrCat(role, index) : declaration.getName().str();
}

// The TPU compiler keeps one copy of a window whose map uses no axis with several points.
bool CanMove(const Program& program, WindowOpInterface op) {
  return llvm::any_of(op->getBlock()->getArguments(), [&](mlir::BlockArgument position) {
    return program.grid[position.getArgNumber()].size != 1 &&
           llvm::any_of(position.getUsers(),
                        [&](mlir::Operation* user) { return op->isAncestor(user); });
  });
}

WindowPlan& AddWindow(Builder& builder, mlir::Value ref, BufferSpec spec, int array) {
  WindowPlan& window = builder.program().windows.emplace_back();
  window.index.assign(spec.shape.size(), kZeroSlot);
  window.spec = std::move(spec);
  window.array = array;
  window.may_borrow = !builder.plain();
  window.ref = builder.NewPersistentRef();
  builder.Bind(ref, window.ref);
  return window;
}

void PlanWindow(Builder& builder, WindowOpInterface op, BufferSpec spec, int array) {
  WindowPlan& window = AddWindow(builder, op.getRef(), std::move(spec), array);
  const auto padding = [&](std::optional<llvm::ArrayRef<int64_t>> sizes) {
    return sizes ? DimsOf(*sizes) : Dims::Filled(window.spec.shape.size(), 0);
  };
  window.by_element = op.getElementIndexed();
  window.low_padding = padding(op.getPadLow());
  window.high_padding = padding(op.getPadHigh());
  window.refetched = op.getRevisitAny();
  if (op.getIndexMap().empty()) return;
  window.copies =
      CanMove(builder.program(), op) ? static_cast<int>(op.getBuffers().value_or(2)) : 1;
  op.getIndexMap().walk([&](mlir::Operation* inner) {
    for (const mlir::Value operand : inner->getOperands()) {
      const auto position = mlir::dyn_cast<mlir::BlockArgument>(operand);
      if (position && position.getOwner() == op->getBlock())
        window.grid_axes |= 1U << position.getArgNumber();
    }
  });
  window.index_site = IndexSite(builder, op);
  for (Slot& slot : window.index) slot = builder.NewScalar();
  EmitBlock(builder, op.getIndexMap().front(), window.index);
}

// Adds an array for an operand or an unaliased result.
int AddArray(Program& program, const BufferSpec& ref, const Dims& shape) {
  program.arrays.push_back({.spec = {.name = ref.name,
                                     .role = ref.role,
                                     .space = Space::kHbm,
                                     .type = ref.type,
                                     .shape = shape,
                                     .site = ref.site,
                                     .shape_only = ref.shape_only},
                            .operand = {},
                            .result = {},
                            .refs = {}});
  return static_cast<int>(program.arrays.size()) - 1;
}

int AddOperand(Program& program, const BufferSpec& ref, const Dims& shape) {
  const int array = AddArray(program, ref, shape);
  program.arrays[array].operand = program.signature.operands.size();
  program.signature.operands.push_back(
      {ref.name, ref.type, {shape.begin(), shape.end()}, ref.shape_only});
  return array;
}

int AddResult(Program& program, const BufferSpec& ref, const Dims& shape, OutputOp op) {
  // The operands' arrays come first, in order.
  const int array =
      op.getAliases() ? static_cast<int>(*op.getAliases()) : AddArray(program, ref, shape);
  ArrayPlan& plan = program.arrays[array];
  plan.result = program.signature.results.size();
  plan.spec.name = ref.name;
  plan.spec.role = Role::kOutput;
  plan.spec.written = true;
  program.signature.results.push_back(
      {ref.name, ref.type, {shape.begin(), shape.end()}, ref.shape_only});
  return array;
}

void PlanOperandOrResult(Builder& builder, WindowOpInterface op) {
  Program& program = builder.program();
  auto output = mlir::dyn_cast<OutputOp>(*op);
  BufferSpec spec =
      output
          ? SpecOf(builder, op.getRef(), NameOf(op, "output", program.signature.results.size()),
                   Role::kOutput)
          : SpecOf(builder, op.getRef(), NameOf(op, "input", program.arrays.size()), Role::kInput);
  const Dims shape = DimsOf(op.getArrayType().getShape());
  const int array =
      output ? AddResult(program, spec, shape, output) : AddOperand(program, spec, shape);
  if (!op.isArrayItself()) return PlanWindow(builder, op, std::move(spec), array);
  ArrayPlan& plan = program.arrays[array];
  plan.spec.space = spec.space;
  if (spec.space == Space::kSemaphore) {
    const Slot ref = builder.NewPersistentRef();
    program.locals.push_back(
        {.spec = std::move(spec), .ref = ref, .owner = OwnerOf(op.getRef()), .keys = array});
    return builder.Bind(op.getRef(), ref);
  }
  if (!op.getRef().use_empty() && !IsLinear(op.getRef().getType()) &&
      IsOnlyReinterpreted(op.getRef())) {
    // With the view's shape, findings give the indices that the kernel uses.
    const auto view = mlir::cast<RefType>(op.getRef().user_begin()->getResult(0).getType());
    plan.tiled_shape = std::exchange(plan.spec.shape, DimsOf(view.getShape()));
  }
  plan.spec.written |= spec.written;
  plan.spec.remotely_accessible |= spec.remotely_accessible;
  builder.Bind(op.getRef(), plan.refs.emplace_back(builder.NewPersistentRef()));
}

void PlanGrid(Builder& builder, KernelOp kernel) {
  Program& program = builder.program();
  if (kernel.getGrid().size() > kMaxRank) {
    return builder.Fail(FindingKind::kUnsupported,
                        absl::StrCat("Smalti cannot run a grid of more than ", kMaxRank, " axes"));
  }
  for (const auto [axis, size] : llvm::enumerate(kernel.getGrid())) {
    const bool dynamic = mlir::ShapedType::isDynamic(size);
    program.grid.push_back(
        {.size = dynamic ? std::nullopt : std::optional(size),
         .parallel = kernel.getAxisSemantics(axis) != AxisSemantics::Arbitrary,
         .by_core = kernel.getAxisSemantics(axis) == AxisSemantics::CoreParallel,
         .by_subcore = kernel.getAxisSemantics(axis) == AxisSemantics::SubcoreParallel,
         .position = builder.Define(kernel.getBody()->getArgument(axis))});
    if ((program.grid.back().by_core || program.grid.back().by_subcore) && size > CoreName::kMost) {
      builder.Fail(FindingKind::kUnsupported,
                   absl::StrCat("Smalti cannot run a kernel on more than ", CoreName::kMost,
                                " cores of a device, or subcores of a core"));
    }
    if (dynamic)
      program.signature.operands.push_back({absl::StrCat("grid", axis), ElementType::kI32, {}});
  }
}

void AnalyzeCommunication(Program& program, KernelOp kernel) {
  for (SubcoresOp subcores : kernel.getOps<SubcoresOp>())
    program.core_kinds.push_back(KindOf(subcores.getKind()));
  if (program.core_kinds.empty()) program.core_kinds.push_back(CoreKind::kTensorCore);
  program.passes_semaphores = llvm::any_of(kernel.getOps<WindowOpInterface>(), [](auto operand) {
    return operand.getRef().getType().holdsSemaphores();
  });
  const Effects effects = effectsWithin(kernel);
  const bool has_barrier = effects.has(Effect::kDeviceBarrier);
  program.communicates =
      kernel.getHasCommunication() || effects.has(Effect::kSendToDevice) || has_barrier;
  program.has_remote_ops =
      program.needs_pod() || program.core_kinds.size() > 1 || effects.has(Effect::kSend);
  program.starts_with_barrier =
      program.communicates && !has_barrier && !kernel.getSkipDeviceBarrier();
  program.collective_id = kernel.getCollectiveId().value_or(0);
  program.prints = effects.has(Effect::kPrint);
}

}  // namespace

SiteId IndexSite(Builder& builder, WindowOpInterface op) {
  for (mlir::Operation& inner : op.getIndexMap().getOps()) {
    if (!IsRematerialized(&inner) && !framesOf(inner.getLoc()).empty())
      return builder.SiteOf(inner.getLoc());
  }
  return framesOf(op.getLoc()).empty() ? kCallSite : builder.SiteOf(op.getLoc());
}

bool IsLinear(RefType type) { return type.getRank() <= 1 && BitsOf(ElementTypeOf(type)) == 32; }

bool IsOnlyReinterpreted(mlir::Value ref) {
  if (!llvm::all_of(ref.getUsers(), llvm::IsaPred<ReinterpretOp>)) return false;
  if (mlir::isa<AllocOp, ScratchOp>(ref.getDefiningOp())) return true;
  auto array = ref.getDefiningOp<WindowOpInterface>();
  if (!array) return false;
  auto kernel = array->getParentOfType<KernelOp>();
  const std::vector<DeclarationOpInterface> declarations = kernel.getDeclarations();
  const bool is_aliased = llvm::any_of(kernel.getOutputs(), [&](OutputOp output) {
    return output.getAliases() &&
           (output == array || declarations[*output.getAliases()] == array.getOperation());
  });
  const bool has_own_tiles = mlir::NamedAttrList(kernel.getHintsAttr()).get("sparse_core_tiling") ==
                             mlir::BoolAttr::get(kernel.getContext(), true);
  const RefType type = array.getRef().getType();
  return !is_aliased && !has_own_tiles && SpaceOf(type) == Space::kHbm && type.getRank() >= 2 &&
         type.getShape().back() % 128 == 0 && type.getShape()[type.getRank() - 2] % 8 == 0 &&
         BitsOf(ElementTypeOf(type)) >= 8;
}

CoreKind KindOf(CoreType type) {
  if (type == CoreType::TensorCore) return CoreKind::kTensorCore;
  return type == CoreType::ScalarSubcore ? CoreKind::kScalarSubcore : CoreKind::kVectorSubcore;
}

std::optional<CoreKind> OwnerOf(mlir::Value ref) {
  const std::optional<CoreType> owner = ownerOf(ref);
  return owner ? std::optional(KindOf(*owner)) : std::nullopt;
}

int PlanLocal(Builder& builder, mlir::Value ref, llvm::StringRef name, Role role) {
  std::deque<LocalPlan>& locals = builder.program().locals;
  const int index = static_cast<int>(locals.size());
  const std::string unnamed = role == Role::kScoped ? "scoped" : absl::StrCat("scratch", index);
  locals.push_back(
      {.spec = SpecOf(builder, ref, name.empty() ? unnamed : name.str(), role), .ref = {}});
  // Where several kinds of core run, each has limits of its own.
  if (locals.back().spec.space != Space::kSemaphore) locals.back().owner = OwnerOf(ref);
  if (role == Role::kScoped && !locals.back().owner)
    locals.back().owner = KindOf(coreTypeOf(ref.getDefiningOp()));
  if (role != Role::kScoped) locals.back().ref = builder.NewPersistentRef();
  return index;
}

void PlanDeclarations(Builder& builder, KernelOp kernel) {
  Program& program = builder.program();
  AnalyzeCommunication(program, kernel);
  program.steps_in_order = builder.plain() || stepsMustRunInOrder(kernel);
  PlanGrid(builder, kernel);
  builder.WriteTo(program.index_maps);
  for (DeclarationOpInterface declaration : kernel.getDeclarations()) {
    const mlir::Value ref = declaration.getRef();
    if (auto window = mlir::dyn_cast<WindowOpInterface>(*declaration)) {
      PlanOperandOrResult(builder, window);
    } else if (mlir::isa<PrefetchOp>(*declaration)) {
      const BufferSpec spec = SpecOf(
          builder, ref, NameOf(declaration, "input", program.arrays.size()), Role::kPrefetch);
      AddWindow(builder, ref, spec, AddOperand(program, spec, spec.shape));
    } else {
      builder.Bind(
          ref, *program.locals[PlanLocal(builder, ref, declaration.getName(), Role::kScratch)].ref);
    }
    if (!declaration.getName().empty())
      program.declared.emplace_back(declaration.getName(), builder.Use(ref));
  }
  builder.Emit({.run = ops::End});
}

}  // namespace smalti::interp
