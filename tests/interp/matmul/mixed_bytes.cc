// The kernels around x86's vpdpbusd, with a model of that instruction, for CPUs that lack it.
#include <cstdint>

#include "tests/interp/matmul/paths.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/interp/matmul/mixed_bytes.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "interp/matmul/bytes_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::matmul::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
struct ModelProduct {
  using Sum = uint32_t;
  static constexpr bool kIsFloat = false;
  static constexpr int64_t kElementsPerWord = 4;
  static HWY_NOINLINE Words Add(Words sum, Words lhs, Words rhs) {
    for (int shift = 0; shift < 32; shift += 8) {
      const auto left = hn::ShiftRight<24>(hn::BitCast(IntTag(), hn::ShiftLeftSame(lhs, shift)));
      const Words right = hn::ShiftRight<24>(hn::ShiftLeftSame(rhs, shift));
      sum = hn::Add(sum, hn::Mul(hn::BitCast(WordTag(), left), right));
    }
    return sum;
  }
};

Arithmetic ModelArithmetic(int rhs_bits) {
  return rhs_bits == 4 ? MakeMixedByteArithmetic<ModelProduct, 4>()
                       : MakeMixedByteArithmetic<ModelProduct, 8>();
}
#else
Arithmetic ModelArithmetic(int /*rhs_bits*/) { return HighwayKernels().i8; }
#endif

}  // namespace
}  // namespace smalti::interp::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace smalti::interp::matmul {

HWY_EXPORT(ModelArithmetic);

const Kernels& ModelVnniKernels() {
  static const Kernels kKernels = [] {
    Kernels kernels = HighwayKernels();
    kernels.name = "a model of VNNI";
    kernels.i8 = HWY_DYNAMIC_DISPATCH(ModelArithmetic)(8);
    kernels.i4 = HWY_DYNAMIC_DISPATCH(ModelArithmetic)(4);
    return kernels;
  }();
  return kKernels;
}

}  // namespace smalti::interp::matmul
#endif
