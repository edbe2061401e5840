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

bool HasDotProduct() {
#ifdef __linux__
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return true;  // Every Mac has the instruction.
#endif
}

Arithmetic ByteArithmetic() {
  return HasDotProduct() ? MakeSignedByteArithmetic<DotProduct>() : kInt16;
}

Arithmetic NibbleArithmetic() {
  return HasDotProduct() ? MakeMixedByteArithmetic<DotProduct, 4>() : kInt16;
}
#elif HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
// Each lane has two sums of 16 bits. Products of two whole bytes would saturate them at once.
struct NibbleProduct {
  using Sum = uint32_t;
  using Halves = hn::Repartition<int16_t, WordTag>;
  static constexpr bool kIsFloat = false;
  static constexpr int64_t kElementsPerWord = 4;
  static constexpr int64_t kMostWords = 32767 / (2 * 15 * 128);

  static HWY_INLINE Words Add(Words sum, Words lhs, Words rhs) {
#if HWY_TARGET == HWY_AVX2
    const hn::Vec<Halves> pairs{_mm256_maddubs_epi16(rhs.raw, lhs.raw)};
#else
    const hn::Vec<Halves> pairs{_mm512_maddubs_epi16(rhs.raw, lhs.raw)};
#endif
    return hn::BitCast(WordTag(), hn::Add(hn::BitCast(Halves(), sum), pairs));
  }

  static HWY_INLINE Words Total(Words sum) {
    return Int16Product::Add(hn::Zero(WordTag()), sum, hn::Set(WordTag(), 0x00010001));
  }
};

struct VnniProduct {
  using Sum = uint32_t;
  static constexpr bool kIsFloat = false;
  static constexpr int64_t kElementsPerWord = 4;
  // In assembly, as Highway 1.0 has no target with this instruction. It takes `rhs` as unsigned.
  static HWY_INLINE Words Add(Words sum, Words lhs, Words rhs) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(rhs.raw), "x"(lhs.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(rhs.raw), "v"(lhs.raw));
#endif
    return sum;
  }
};

bool HasVnni() {
  return HWY_TARGET == HWY_AVX2 ? __builtin_cpu_supports("avxvnni")
                                : __builtin_cpu_supports("avx512vnni");
}

Arithmetic ByteArithmetic() {
  return HasVnni() ? MakeMixedByteArithmetic<VnniProduct, 8>() : kInt16;
}

Arithmetic NibbleArithmetic() {
  if (HasVnni()) return MakeMixedByteArithmetic<VnniProduct, 4>();
  Arithmetic arithmetic = MakeMixedByteArithmetic<NibbleProduct, 4>();
  arithmetic.most_run_words = NibbleProduct::kMostWords;
  return arithmetic;
}
#else
Arithmetic ByteArithmetic() { return kInt16; }
Arithmetic NibbleArithmetic() { return kInt16; }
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
      .i8 = ByteArithmetic(),
      .i4 = NibbleArithmetic()};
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
