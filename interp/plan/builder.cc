#include "interp/plan/builder.h"

#include <algorithm>

#include "dialect/source.h"
#include "interp/memory/strided.h"
#include "interp/ops/scalar.h"
#include "interp/ops/shape.h"
#include "interp/provenance/flow.h"
#include "interp/simd/scalar.h"
#include "llvm/ADT/TypeSwitch.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

namespace smalti::interp {

static_assert(kMaxRank == ::smalti::kMaxRank);

namespace {

uint32_t StoredBits(mlir::Attribute number) {
  if (auto integer = mlir::dyn_cast<mlir::IntegerAttr>(number))
    return integer.getValue().getZExtValue();
  return mlir::cast<mlir::FloatAttr>(number).getValue().bitcastToAPInt().getZExtValue();
}

int64_t BytesOf(const ValueType& type) { return type.count * type.bytes(); }

// Null for any other op.
mlir::Value BroadcastOrReshapeSource(mlir::Operation* op) {
  return mlir::isa<mlir::vector::BroadcastOp, mlir::vector::ShapeCastOp>(op) ? op->getOperand(0)
                                                                             : nullptr;
}

// Looks through broadcasts and reshapes.
mlir::Value SplatSource(mlir::Value value) {
  while (IsVector(value) && value.getDefiningOp() != nullptr) {
    const mlir::Value source = BroadcastOrReshapeSource(value.getDefiningOp());
    if (!source) break;
    value = source;
  }
  return value;
}

bool IsUniform(mlir::Value value) {
  value = SplatSource(value);
  mlir::SplatElementsAttr splat;
  return !IsVector(value) || mlir::matchPattern(value, mlir::m_Constant(&splat));
}

}  // namespace

ElementType ElementTypeOf(mlir::Type type) {
  if (auto ref = mlir::dyn_cast<RefType>(type)) {
    return ref.holdsSemaphores() ? ElementType::kI32 : ElementTypeOf(ref.getElementType());
  }
  // The verifier admits no others.
  return llvm::TypeSwitch<mlir::Type, ElementType>(mlir::getElementTypeOrSelf(type))
      .Case([](mlir::IntegerType integer) {
        return static_cast<ElementType>(llvm::Log2_32(integer.getWidth()));
      })
      .Case([](mlir::Float4E2M1FNType) { return ElementType::kF4E2M1Fn; })
      .Case([](mlir::Float8E4M3FNType) { return ElementType::kF8E4M3Fn; })
      .Case([](mlir::Float8E4M3B11FNUZType) { return ElementType::kF8E4M3B11Fnuz; })
      .Case([](mlir::Float8E5M2Type) { return ElementType::kF8E5M2; })
      .Case([](mlir::Float8E8M0FNUType) { return ElementType::kF8E8M0Fnu; })
      .Case([](mlir::Float16Type) { return ElementType::kF16; })
      .Case([](mlir::BFloat16Type) { return ElementType::kBf16; })
      .Default(ElementType::kF32);
}

Dims DimsOf(llvm::ArrayRef<int64_t> values) {
  return Dims(std::span(values.data(), values.size()));
}

bool IsVector(mlir::Value value) { return mlir::isa<mlir::VectorType>(value.getType()); }

bool IsRematerialized(mlir::Operation* op) {
  return op->hasTrait<mlir::OpTrait::ConstantLike>() ||
         (BroadcastOrReshapeSource(op) && IsUniform(op->getResult(0)));
}

SourceLocation ToSourceLocation(const SourceFrame& frame) {
  return {.file = frame.file,
          .line = frame.line,
          .column = frame.column,
          .end_column = frame.endLine == frame.line ? frame.endColumn : 0};
}

SiteId Builder::SiteOf(mlir::Location location) {
  const auto [entry, added] = sites_.try_emplace(location, program_.sites.size());
  if (added) {
    auto& frames = program_.sites.emplace_back();
    std::ranges::transform(framesOf(location), std::back_inserter(frames), ToSourceLocation);
  }
  return entry->second;
}

void Builder::Fail(FindingKind kind, std::string message) {
  if (failure_) return;
  failure_ = {.kind = kind, .kernel = program_.signature.name, .message = std::move(message)};
  for (const SiteId site : {site_, kCallSite}) {
    if (program_.sites[site].empty()) continue;
    failure_->labels.push_back(
        {program_.sites[site][0], site == kCallSite ? "the kernel is called here" : "here"});
    if (site == kCallSite) break;
  }
}

const ValueType* Builder::TypeOf(mlir::Type type) {
  const ValueType*& known = types_[type];
  if (known != nullptr) return known;
  const auto vector = mlir::dyn_cast<mlir::VectorType>(type);
  return known = TypeOf(ElementTypeOf(type), vector ? DimsOf(vector.getShape()) : Dims());
}

const ValueType* Builder::TypeOf(ElementType element, const Dims& shape) {
  return &program_.value_types.emplace_back(element, shape);
}

Slot Builder::NewScalar() {
  program_.scalars.emplace_back();
  return program_.scalars.size() - 1;
}

Slot Builder::Constant(Lane bits) {
  if (bits == 0) return kZeroSlot;
  const auto [entry, added] = constants_.try_emplace(bits, program_.scalars.size());
  if (added) program_.scalars.push_back({.bits = bits});
  return entry->second;
}

Slot Builder::FreeSlots::Take(int& count) {
  if (free_.empty()) return count++;
  const Slot slot = free_.back();
  free_.pop_back();
  return slot;
}

Slot Builder::Define(mlir::Value value) {
  if (mlir::isa<RefType>(value.getType())) return slots_[value] = refs_.Take(program_.ref_slots);
  if (!IsVector(value)) return slots_[value] = NewScalar();
  vector_bytes_ += BytesOf(*TypeOf(value.getType()));
  program_.most_vector_bytes = std::max(program_.most_vector_bytes, vector_bytes_);
  return slots_[value] = NewVector();
}

std::optional<Slot> Builder::UniformOf(mlir::Value value) {
  if (!IsUniform(value)) return std::nullopt;
  value = SplatSource(value);
  mlir::Attribute number;
  if (!mlir::matchPattern(value, mlir::m_Constant(&number))) return slots_.lookup(value);
  if (auto splat = mlir::dyn_cast<mlir::SplatElementsAttr>(number)) {
    number = splat.getSplatValue<mlir::Attribute>();
  }
  return Constant(WidenScalar(ElementTypeOf(value.getType()), StoredBits(number)));
}

Slot Builder::Splat(Slot scalar, const ValueType* type) {
  const Slot slot = NewTemporary();
  EmitOp(ops::Splat{.scalar = scalar, .type = type, .result = slot});
  MaterializeIfPlain(slot, type);
  Forward(scalar, /*from_vector=*/false, slot, /*to_vector=*/true);
  return slot;
}

void Builder::Forward(std::optional<Slot> from, bool from_vector, Slot to, bool to_vector) {
  if (!tracing()) return;
  EmitOp(
      interp::Forward{.source = from ? std::optional(FlowValue{*from, from_vector}) : std::nullopt,
                      .target = {to, to_vector}});
}

void Builder::MaterializeIfPlain(Slot slot, const ValueType* type) {
  if (!plain_ || type->shape.empty()) return;
  // To concatenate one vector is to copy it.
  const Slot copy = NewTemporary();
  EmitOp(ops::Concatenate{.sources = {slot}, .axis = 0, .type = type, .result = copy});
  Emit({.run = ops::MoveVector, .result = slot, .a = copy});
}

Slot Builder::Use(mlir::Value value) {
  if (const auto known = slots_.find(value); known != slots_.end()) return known->second;
  if (const std::optional<Slot> scalar = UniformOf(value)) {
    return IsVector(value) ? Splat(*scalar, TypeOf(value.getType())) : *scalar;
  }
  mlir::DenseElementsAttr elements;
  mlir::matchPattern(value, mlir::m_Constant(&elements));
  const ValueType* type = TypeOf(value.getType());
  std::vector<std::byte> data(type->count * type->bytes());
  for (const auto [i, number] : llvm::enumerate(elements.getValues<mlir::Attribute>())) {
    WriteWord(type->bytes(), data.data(), static_cast<int64_t>(i), StoredBits(number));
  }
  const Slot slot = NewTemporary();
  EmitOp(
      ops::Literal{.data = std::move(data), .strides = type->dense, .type = type, .result = slot});
  Forward(std::nullopt, /*from_vector=*/true, slot, /*to_vector=*/true);
  return slot;
}

std::vector<Slot> Builder::Use(mlir::ValueRange values) {
  std::vector<Slot> slots;
  for (const mlir::Value value : values) slots.push_back(Use(value));
  return slots;
}

std::optional<Slot> Builder::UseIfAny(mlir::Value value) {
  return value ? std::optional(Use(value)) : std::nullopt;
}

void Builder::Release(mlir::Value value) {
  const auto known = slots_.find(value);
  if (known == slots_.end()) return;
  if (IsVector(value)) {
    vector_bytes_ -= BytesOf(*TypeOf(value.getType()));
    ReleaseVector(known->second);
  }
  if (mlir::isa<RefType>(value.getType())) refs_.Give(known->second);
}

void Builder::ReleaseVector(Slot slot) {
  Emit({.run = ops::ReleaseVector, .a = slot});
  vectors_.Give(slot);
}

int32_t Builder::Emit(Instruction instruction) {
  instruction.site = site_;
  code_->push_back(instruction);
  AddWork(16);
  return here() - 1;
}

void Builder::AddWork(int64_t elements) {
  program_.work_per_step += repeats * static_cast<double>(elements);
}

}  // namespace smalti::interp
