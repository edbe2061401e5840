// The kernel for each LaneOp.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "interp/simd/kernels.h"
#include "interp/simd/scalar.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "interp/simd/elementwise.cc"
#include "hwy/foreach_target.h"
// Headers that are compiled once for each target must come after that one.
#include "interp/simd/arithmetic_inl.h"
#include "interp/simd/formats_inl.h"
#include "interp/simd/transcendental_inl.h"
#include "interp/simd/vector_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::HWY_NAMESPACE {
namespace {

template <LaneOp op>
void MapScalar(Lane* out, const Lane* a, const Lane* b, const Lane* c, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    out[i] = Scalar<op>(a[i], ArityOf(op) > 1 ? b[i] : 0, ArityOf(op) > 2 ? c[i] : 0);
  }
}

template <LaneOp op, ElementType type>
HWY_INLINE LaneVec Recode(LaneVec a, LaneVec /*b*/, LaneVec /*c*/) {
  return op == kEncodeFloat ? Narrow<type>(a) : Widen<type>(a);
}

template <LaneOp op, size_t... types>
constexpr auto RecodeKernels(std::index_sequence<types...>) {
  return std::array<LaneKernel, sizeof...(types)>{
      &Map<Recode<op, static_cast<ElementType>(types)>, 1>...};
}

bool AreAllEqual(const Lane* lanes, int64_t count) {
  Lane differences = 0;
  for (int64_t i = 0; i < count; ++i) differences |= lanes[i] ^ lanes[0];
  return differences == 0;
}

// The type is an operand, but in practice all lanes have the same.
template <LaneOp op>
void MapByType(Lane* out, const Lane* a, const Lane* b, const Lane* c, int64_t count) {
  static constexpr auto kKernels =
      RecodeKernels<op>(std::make_index_sequence<kElementTraits.size()>());
  const bool has_one_type = count > 0 && b[0] < kKernels.size() && AreAllEqual(b, count);
  (has_one_type ? kKernels[b[0]] : &MapScalar<op>)(out, a, b, c, count);
}

// Too rare to deserve a vector form, or vectorised well enough by the compiler.
constexpr bool IsScalarLoop(LaneOp op) {
  return op == kRemF || op == kPow || op == kAtan2 || op == kMulHighS || op == kMulHighU ||
         op == kCountLeadingZeros || op == kReducePrecision;
}

// The logarithms choose their own NaN.
constexpr bool LeavesNanToCpu(LaneOp op) {
  return op <= kDivF || op == kSqrt || op == kRsqrt || op == kSin || op == kCos || op == kTan;
}

// See scalar::WithSignOfNewNan.
template <LaneOp op>
HWY_INLINE LaneVec WithSignOfNewNan(LaneVec a, LaneVec b, LaneVec c) {
  LaneVec result = a;
  if constexpr (scalar::IsTranscendental(op)) {
    result = Transcendental<op>(a, b, c);
  } else {
    result = Exact<op, LaneVec>(a, b, c);
  }
  const auto was_nan = Or(IsNaN(AsFloats(a)), IsNaN(AsFloats(ArityOf(op) > 1 ? b : a)));
  return Where(AndNot(was_nan, IsNaN(AsFloats(result))),
               SplatLane(scalar::kQuietNan | scalar::kSignBit), result);
}

template <LaneOp op>
void MapExponential(Lane* out, const Lane* a, const Lane* b, const Lane* c, int64_t count) {
  constexpr int kVectors = 8;
  int64_t i = 0;
  for (; i + kVectors * kLanes <= count; i += kVectors * kLanes) {
    FloatVec x[kVectors];
    for (int k = 0; k < kVectors; ++k) x[k] = AsFloats(LoadU(LaneTag(), a + i + k * kLanes));
    Exponentials<op, kVectors>(x);
    for (int k = 0; k < kVectors; ++k) StoreU(AsLanes(x[k]), LaneTag(), out + i + k * kLanes);
  }
  Map<Transcendental<op>, 1>(out + i, a + i, b, c, count - i);
}

template <LaneOp op>
constexpr LaneKernel KernelOf() {
  if constexpr (IsScalarLoop(op)) {
    return &MapScalar<op>;
  } else if constexpr (op == kEncodeFloat || op == kDecodeFloat) {
    return &MapByType<op>;
  } else if constexpr (scalar::kMakesPositiveNans && LeavesNanToCpu(op)) {
    return &Map<WithSignOfNewNan<op>, ArityOf(op)>;
  } else if constexpr (op == kExp || op == kExp2) {
    return &MapExponential<op>;
  } else if constexpr (scalar::IsTranscendental(op)) {
    return &Map<Transcendental<op>, 1>;
  } else {
    return &Map<Exact<op, LaneVec>, ArityOf(op)>;
  }
}

template <size_t... ops>
LaneKernel LookUp(LaneOp op, std::index_sequence<ops...>) {
  static constexpr LaneKernel kKernels[] = {KernelOf<static_cast<LaneOp>(ops)>()...};
  return kKernels[static_cast<size_t>(op)];
}

LaneKernel FindKernel(LaneOp op) {
  return LookUp(op, std::make_index_sequence<static_cast<size_t>(kCount)>());
}

// Those that often have a scalar, a row or a column as an operand.
constexpr bool HasRowKernels(LaneOp op) {
  constexpr std::array kOps = {kAddF, kSubF, kMulF, kDivF, kMaximumF, kMinimumF, kLtF,
                               kLeF,  kAddI, kSubI, kMulI, kAnd,      kOr,       kShl,
                               kShrS, kShrU, kEqI,  kLtS,  kLeS,      kSelect,   kSignExtend};
  return std::ranges::find(kOps, op) != kOps.end();
}

template <LaneOp op, int limit>
void MapExtreme(Lane* out, int64_t out_stride, const RowOperands& in, int64_t rows,
                int64_t columns) {
  const bool is_ordinary = in.row_strides[limit] == 0 && IsOrdinaryLimit(*in.lanes[limit]);
  (is_ordinary ? MapRows<Clamp<op, limit>, 2, 1U << limit>
               : MapRows<Exact<op, LaneVec>, 2, 1U << limit>)(out, out_stride, in, rows, columns);
}

template <LaneOp op, unsigned broadcast>
constexpr RowKernel RowKernelOf() {
  if constexpr (!HasRowKernels(op) || broadcast + 1 >= 1U << ArityOf(op)) {
    return nullptr;
  } else if constexpr ((op == kMaximumF || op == kMinimumF) && broadcast != 0) {
    return &MapExtreme<op, broadcast / 2>;
  } else if constexpr (scalar::kMakesPositiveNans && LeavesNanToCpu(op)) {
    return &MapRows<WithSignOfNewNan<op>, ArityOf(op), broadcast>;
  } else {
    return &MapRows<Exact<op, LaneVec>, ArityOf(op), broadcast>;
  }
}

template <LaneOp op, unsigned... broadcasts>
constexpr RowKernels RowKernelsOf(std::integer_sequence<unsigned, broadcasts...>) {
  return {RowKernelOf<op, broadcasts>()...};
}

template <size_t... ops>
const RowKernels& LookUpRows(LaneOp op, std::index_sequence<ops...>) {
  static constexpr RowKernels kKernels[] = {RowKernelsOf<static_cast<LaneOp>(ops)>(
      std::make_integer_sequence<unsigned, std::tuple_size_v<RowKernels>>())...};
  return kKernels[static_cast<size_t>(op)];
}

const RowKernels* FindRowKernels(LaneOp op) {
  return &LookUpRows(op, std::make_index_sequence<static_cast<size_t>(kCount)>());
}

void Fill(Lane* out, Lane value, int64_t count) {
  if (count < kLanes) {
    std::fill_n(out, count, value);
    return;
  }
  HWY_UNROLL(4)
  for (int64_t i = 0; i < count - kLanes; i += kLanes) StoreU(SplatLane(value), LaneTag(), out + i);
  StoreU(SplatLane(value), LaneTag(), out + count - kLanes);
}

const char* TargetName() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace smalti::interp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smalti::interp {

HWY_EXPORT(FindKernel);
HWY_EXPORT(FindRowKernels);
HWY_EXPORT(Fill);
HWY_EXPORT(TargetName);

LaneKernel KernelFor(LaneOp op) { return HWY_DYNAMIC_DISPATCH(FindKernel)(op); }

const RowKernels& RowKernelsFor(LaneOp op) { return *HWY_DYNAMIC_DISPATCH(FindRowKernels)(op); }

void FillLanes(Lane* out, Lane value, int64_t count) {
  HWY_DYNAMIC_DISPATCH(Fill)(out, value, count);
}

const char* InstructionSetName() { return HWY_DYNAMIC_DISPATCH(TargetName)(); }

}  // namespace smalti::interp
#endif  // HWY_ONCE
