// Products of bytes by vpdpbusd, which Highway 1.0 lacks.
#include "interp/matmul/kernels.h"

#ifdef __x86_64__

#include <cstdint>

// As in avx512_bf16_kernels.cc, with another CPU feature.
#undef HWY_DISABLED_TARGETS
#undef HWY_BASELINE_TARGETS
#define HWY_BASELINE_TARGETS HWY_AVX3
#define HWY_COMPILE_ONLY_STATIC
#include "hwy/highway.h"
#undef HWY_TARGET_STR
#define HWY_TARGET_STR HWY_TARGET_STR_AVX3 ",avx512vnni"
#undef HWY_NAMESPACE
#define HWY_NAMESPACE N_AVX3_WITH_VNNI
namespace hwy {
namespace HWY_NAMESPACE = N_AVX3;  // NOLINT(misc-unused-alias-decls): the next header uses it.
}

#include "interp/matmul/bytes_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::matmul::HWY_NAMESPACE {
namespace {

struct VnniProduct {
  using Sum = uint32_t;
  static constexpr bool kIsFloat = false;
  static constexpr int64_t kElementsPerWord = 4;
  // The instruction's first factor is the unsigned one.
  static HWY_INLINE Words Add(Words sum, Words lhs, Words rhs) {
    return {_mm512_dpbusd_epi32(sum.raw, rhs.raw, lhs.raw)};
  }
};

constexpr Arithmetic kBytes = MakeMixedByteArithmetic<VnniProduct, 8>();
constexpr Arithmetic kNibbles = MakeMixedByteArithmetic<VnniProduct, 4>();

}  // namespace
}  // namespace smalti::interp::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

namespace smalti::interp::matmul {

const Arithmetic* Avx512VnniArithmetic(int rhs_bits) {
  const bool runs =
      (hwy::SupportedTargets() & HWY_AVX3) != 0 && __builtin_cpu_supports("avx512vnni");
  if (!runs) return nullptr;
  return rhs_bits == 4 ? &HWY_NAMESPACE::kNibbles : &HWY_NAMESPACE::kBytes;
}

}  // namespace smalti::interp::matmul

#else

namespace smalti::interp::matmul {

const Arithmetic* Avx512VnniArithmetic(int /*rhs_bits*/) { return nullptr; }

}  // namespace smalti::interp::matmul

#endif
