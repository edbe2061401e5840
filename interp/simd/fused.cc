#include "interp/simd/fused.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "interp/simd/scalar.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "interp/simd/fused.cc"
#include "hwy/foreach_target.h"
// Headers that are compiled once for each target must come after that one.
#include "interp/simd/arithmetic_inl.h"
#include "interp/simd/formats_inl.h"
#include "interp/simd/stored_inl.h"
#include "interp/simd/transcendental_inl.h"
#include "interp/simd/vector_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::HWY_NAMESPACE {
namespace {

// Eight shorter vectors are too little work for a jump.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

// AVX2 has as many again for what an op needs besides.
constexpr int kVectors = 8;
using Accumulator = std::array<LaneVec, kVectors>;
struct Address {
  std::byte* row;
  int64_t column;
};
using Addresses = std::array<Address, 2>;
using Action = void (*)(Accumulator& held, const Addresses& at);

template <ElementType type>
HWY_INLINE void LoadEach(Accumulator& held, const Addresses& at) {
  HWY_UNROLL(kVectors)
  for (int k = 0; k < kVectors; ++k)
    held[k] = LoadWidened<type>(at[0].row, at[0].column + k * kLanes);
}

template <ElementType type>
HWY_INLINE void LoadOne(Accumulator& held, const Addresses& at) {
  held.fill(Widen<type>(SplatLane(LoadElement<Stored<type>>(at[0].row, 0))));
}

template <ElementType type, LaneVec (*narrow)(LaneVec) = Narrow<type>>
HWY_INLINE void StoreEach(Accumulator& held, const Addresses& at) {
  HWY_UNROLL(kVectors)
  for (int k = 0; k < kVectors; ++k)
    StoreNarrowed<type>(at[0].row, at[0].column + k * kLanes, narrow(held[k]));
}

HWY_INLINE LaneVec HighHalves(LaneVec v) { return hn::ShiftRight<16>(v); }

template <VectorFunction function, int arity, int position, unsigned broadcast>
HWY_INLINE void ApplyToEach(Accumulator& held, const Addresses& at) {
  HWY_UNROLL(kVectors)
  for (int k = 0; k < kVectors; ++k) {
    const auto operand = [&](int i) HWY_ATTR {
      if (i == position || i >= arity) return held[k];
      const int other = i > position ? i - 1 : i;
      return (broadcast >> other & 1) != 0
                 ? SplatLane(LoadElement<Lane>(at[other].row, 0))
                 : LoadElements(LaneTag(), at[other].row, at[other].column + k * kLanes);
    };
    held[k] = function(operand(0), operand(1), operand(2));
  }
}

template <LaneOp op>
HWY_INLINE void ApplyTranscendental(Accumulator& held) {
  if constexpr (op == kExp || op == kExp2) {
    FloatVec x[kVectors];
    for (int k = 0; k < kVectors; ++k) x[k] = AsFloats(held[k]);
    Exponentials<op, kVectors>(x);
    for (int k = 0; k < kVectors; ++k) held[k] = AsLanes(x[k]);
  } else {
    for (LaneVec& v : held) v = Transcendental<op>(v, v, v);
  }
}

// Inlined, an op that needs many registers would push the accumulator out of them in every step.
template <LaneOp op>
HWY_NOINLINE void CallTranscendental(Accumulator& held) {
  ApplyTranscendental<op>(held);
}

template <LaneOp op>
HWY_NOINLINE void CallRecode(Accumulator& held, Lane type) {
  Lane types[kVectors * kLanes];
  std::ranges::fill(types, type);
  auto* lanes = reinterpret_cast<Lane*>(held.data());
  KernelFor(op)(lanes, lanes, types, types, std::ssize(types));
}

template <LaneOp op>
HWY_INLINE void Recode(Accumulator& held, const Addresses& at) {
  constexpr ElementType kCommonest = ElementType::kBf16;
  const Lane type = LoadElement<Lane>(at[0].row, 0);
  if (type == static_cast<Lane>(kCommonest)) {
    for (LaneVec& v : held) v = op == kEncodeFloat ? Narrow<kCommonest>(v) : Widen<kCommonest>(v);
    return;
  }
  Accumulator copy = held;
  CallRecode<op>(copy, type);
  held = copy;
}

template <LaneOp op, int position, unsigned broadcast>
HWY_INLINE void Apply(Accumulator& held, const Addresses& at) {
  if constexpr (HWY_TARGET == HWY_AVX3 && (op == kExp || op == kExp2)) {
    ApplyTranscendental<op>(held);
  } else if constexpr (scalar::IsTranscendental(op)) {
    Accumulator copy = held;
    CallTranscendental<op>(copy);
    held = copy;
  } else {
    if constexpr ((op == kMaximumF || op == kMinimumF) && broadcast != 0) {
      if (IsOrdinaryLimit(LoadElement<Lane>(at[0].row, 0)))
        return ApplyToEach<Clamp<op, 1 - position>, 2, position, broadcast>(held, at);
    }
    ApplyToEach<Exact<op, LaneVec>, ArityOf(op), position, broadcast>(held, at);
  }
}

// Numbers the actions, as it fills in the kernels.
struct Table {
  constexpr FusedOpcode Add(Action action) {
    actions.at(++count) = action;
    return count;
  }

  template <ElementType... types>
  constexpr void AddTypes() {
    ((kernels.loads[static_cast<size_t>(types)] = {Add(LoadEach<types>), Add(LoadOne<types>)}),
     ...);
    ((kernels.stores[static_cast<size_t>(types)] = Add(StoreEach<types>)), ...);
  }

  // A form is a position of the accumulator, with a choice of broadcasts.
  template <LaneOp op, unsigned... forms>
  constexpr void AddForms(std::integer_sequence<unsigned, forms...> /*all*/) {
    constexpr unsigned kChoices = 1U << (ArityOf(op) - 1);
    ((kernels.ops[static_cast<size_t>(op)][forms / kChoices][forms % kChoices] =
          Add(Apply<op, forms / kChoices, forms % kChoices>)),
     ...);
  }

  template <LaneOp... ops>
  constexpr void AddOps() {
    (AddForms<ops>(std::make_integer_sequence<unsigned, ArityOf(ops) << (ArityOf(ops) - 1)>()),
     ...);
  }

  FusedKernels kernels;
  std::array<Action, 256> actions{};
  FusedOpcode count = 0;
};

constexpr Table kTable = [] {
  using enum ElementType;
  Table table;
  table.kernels.tpu_bf16_store = table.Add(StoreEach<kBf16, EncodeBf16AsTpu>);
  table.kernels.high_halves_store = table.Add(StoreEach<kBf16, HighHalves>);
  table.AddTypes<kI1, kI4, kI8, kI16, kI32, kF8E4M3Fn, kBf16, kF32>();
  table.AddOps<kAddF, kSubF, kMulF, kDivF, kMaximumF, kMinimumF, kNegF, kAbsF, kFloor, kRound,
               kRoundEven, kSqrt, kRsqrt, kReciprocal, kExp, kExp2, kLog, kLog1p, kTanh, kLogistic,
               kIsFinite, kEqF, kLtF, kLeF>();
  table.AddOps<kAddI, kSubI, kMulI, kMinS, kMaxS, kAnd, kOr, kXor, kShl, kShrS, kShrU, kEqI, kNeI,
               kLtS, kLeS, kLtU, kSelect, kSignExtend>();
  table.AddOps<kFloatToS, kSToFloat, kRoundToBf16, kBeforeNarrowing, kTpuFloatToS,
               kTpuBeforeNarrowing, kTpuRoundToBf16>();
  table.kernels.ops[static_cast<size_t>(kEncodeFloat)][0].fill(table.Add(Recode<kEncodeFloat>));
  table.kernels.ops[static_cast<size_t>(kDecodeFloat)][0].fill(table.Add(Recode<kDecodeFloat>));
  return table;
}();

HWY_INLINE Address AddressOf(const FusedOperand& operand, int64_t row, int64_t column) {
  return {operand.data + row * operand.row_bytes, column & operand.column_mask};
}

// False for the opcode that ends the steps.
template <int opcode>
HWY_INLINE bool Perform(Accumulator& held, const FusedStep& step, int64_t row, int64_t column) {
  if constexpr (opcode > 0 && opcode <= kTable.count) {
    constexpr Action kAction = kTable.actions[opcode];
    kAction(held,
            {AddressOf(step.operands[0], row, column), AddressOf(step.operands[1], row, column)});
    return true;
  }
  return false;
}

#define SMALTI_CASE(n) \
  case n:              \
    return Perform<n>(held, step, row, column);
#define SMALTI_CASES_4(n) \
  SMALTI_CASE(n) SMALTI_CASE((n) + 1) SMALTI_CASE((n) + 2) SMALTI_CASE((n) + 3)
#define SMALTI_CASES_16(n) \
  SMALTI_CASES_4(n) SMALTI_CASES_4((n) + 4) SMALTI_CASES_4((n) + 8) SMALTI_CASES_4((n) + 12)
#define SMALTI_CASES_64(n) \
  SMALTI_CASES_16(n) SMALTI_CASES_16((n) + 16) SMALTI_CASES_16((n) + 32) SMALTI_CASES_16((n) + 48)

// A table of functions would not do: Clang passes vectors in memory, unless the whole file is
// compiled for their instruction set.
HWY_INLINE bool Dispatch(Accumulator& held, const FusedStep& step, int64_t row, int64_t column) {
  switch (step.opcode) {
    SMALTI_CASES_64(0)
    SMALTI_CASES_64(64)
    SMALTI_CASES_64(128)
    SMALTI_CASES_64(192)
    default:
      return false;
  }
}

void Run(const FusedStep* steps, int64_t rows, int64_t columns) {
  Accumulator held;
  held.fill(Zero(LaneTag()));
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; column += kVectors * kLanes) {
      for (const FusedStep* step = steps; Dispatch(held, *step, row, column);) ++step;
    }
  }
}

constexpr FusedKernels kKernels = [] {
  FusedKernels kernels = kTable.kernels;
  kernels.lanes = kVectors * kLanes;
  kernels.least_passes = HWY_TARGET == HWY_AVX3 ? 2 : 4;
  kernels.run = Run;
  return kernels;
}();

#else

constexpr FusedKernels kKernels;

#endif

const FusedKernels* FindKernels() { return &kKernels; }

}  // namespace
}  // namespace smalti::interp::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smalti::interp {

HWY_EXPORT(FindKernels);

const FusedKernels& BestFusedKernels() { return *HWY_DYNAMIC_DISPATCH(FindKernels)(); }

}  // namespace smalti::interp
#endif  // HWY_ONCE
