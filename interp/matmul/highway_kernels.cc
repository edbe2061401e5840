// The kernels for each of Highway's targets.
#include <cmath>
#include <cstdint>

#include "interp/matmul/kernels.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "interp/matmul/highway_kernels.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "interp/matmul/arithmetic_inl.h"
#include "interp/matmul/bytes_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::matmul::HWY_NAMESPACE {
namespace {

struct FloatProduct {
  using Sum = float;
  static constexpr bool kIsFloat = true;
  static constexpr int64_t kElementsPerWord = 1;
  static HWY_INLINE hn::Vec<FloatTag> Add(hn::Vec<FloatTag> sum, Words lhs, Words rhs) {
    const FloatTag d;
#if HWY_NATIVE_FMA
    return hn::MulAdd(hn::BitCast(d, lhs), hn::BitCast(d, rhs), sum);
#else
    // Highway would round twice here, and the bits would differ from those of other CPUs.
    float a[kLanes];
    float b[kLanes];
    float c[kLanes];
    hn::StoreU(hn::BitCast(d, lhs), d, a);
    hn::StoreU(hn::BitCast(d, rhs), d, b);
    hn::StoreU(sum, d, c);
    for (int i = 0; i < kLanes; ++i) c[i] = std::fma(a[i], b[i], c[i]);
    return hn::LoadU(d, c);
#endif
  }
};

struct Int32Product {
  using Sum = uint32_t;
  static constexpr bool kIsFloat = false;
  static constexpr int64_t kElementsPerWord = 1;
  static HWY_INLINE Words Add(Words sum, Words lhs, Words rhs) {
    return hn::Add(sum, hn::Mul(lhs, rhs));
  }
};

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
// These targets' widening multiplication overflows signed integers.
constexpr Arithmetic kInt16 = MakeArithmetic<Int32Product, WordReader, LaneReader<Int8Source>>();
#else
struct Int16Product {
  using Sum = uint32_t;
  static constexpr bool kIsFloat = false;
  static constexpr int64_t kElementsPerWord = 2;
  static HWY_INLINE Words Add(Words sum, Words lhs, Words rhs) {
    const IntTag d;
    const hn::Repartition<int16_t, WordTag> halves;
    auto second = hn::Zero(d);
    const auto first = hn::ReorderWidenMulAccumulate(d, hn::BitCast(halves, lhs),
                                                     hn::BitCast(halves, rhs), hn::Zero(d), second);
    return hn::Add(sum, hn::BitCast(WordTag(), hn::RearrangeToOddPlusEven(first, second)));
  }
};
constexpr Arithmetic kInt16 =
    MakeArithmetic<Int16Product, PairReader<WordSource>, PairReader<Int8Source>>();
#endif

#if defined(__aarch64__) && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
struct DotProduct {
  using Sum = uint32_t;
  static constexpr bool kIsFloat = false;
  static constexpr int64_t kElementsPerWord = 4;
  // In assembly, since the intrinsic needs a compiler's target that Highway 1.0 lacks.
  static HWY_INLINE Words Add(Words sum, Words lhs, Words rhs) {
    asm(".arch_extension dotprod\nsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sum.raw)
        : "w"(lhs.raw), "w"(rhs.raw));
    return sum;
  }
};

Arithmetic ByteArithmetic() {
#ifdef __linux__  // Every Mac has the instruction.
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return kInt16;
#endif
  return MakeSignedByteArithmetic<DotProduct>();
}
#else
Arithmetic ByteArithmetic() { return kInt16; }
#endif

void Split(Part part, Lane* lanes, int64_t count) {
  const WordTag d;
  const FloatTag floats;
  for (int64_t i = 0; i < count; i += kLanes) {
    const Words bits = hn::LoadU(d, lanes + i);
    const auto whole = hn::BitCast(floats, bits);
    const auto rounded = hn::BitCast(floats, RoundingSource::Round(bits));
    const auto truncated = hn::BitCast(floats, hn::And(bits, hn::Set(d, kHighHalf)));
    // The largest finite numbers would round to infinity.
    auto result = hn::IfThenElse(hn::IsInf(rounded), truncated, rounded);
    if (part == Part::kLow) result = hn::Sub(whole, result);
    if (part != Part::kHigh) result = hn::IfThenElseZero(hn::IsFinite(whole), result);
    hn::StoreU(hn::BitCast(d, result), d, lanes + i);
  }
}

const Kernels* TargetKernels() {
  static const Kernels kKernels = {
      .name = hwy::TargetName(HWY_TARGET),
      .split = Split,
      .f32 = MakeArithmetic<FloatProduct, WordReader, LaneReader<Bf16Source>>(),
      .bf16 = MakeArithmetic<FloatProduct, LaneReader<RoundingSource>, LaneReader<Bf16Source>>(),
      .i32 = MakeArithmetic<Int32Product, WordReader, LaneReader<Int8Source>>(),
      .i16 = kInt16,
      .i8 = ByteArithmetic()};
  return &kKernels;
}

}  // namespace
}  // namespace smalti::interp::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smalti::interp::matmul {

HWY_EXPORT(TargetKernels);

const Kernels& HighwayKernels() { return *HWY_DYNAMIC_DISPATCH(TargetKernels)(); }

}  // namespace smalti::interp::matmul
#endif
