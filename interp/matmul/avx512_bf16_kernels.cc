// bf16 products by vdpbf16ps, which Highway 1.0 lacks. That instruction is two fused multiply-adds
// with subnormals flushed, so these kernels give the same bits as the others.
#include "interp/matmul/kernels.h"

#ifdef __x86_64__

#include <cstddef>
#include <cstdint>

// Compiles the shared templates once more: as Highway's AVX3 target with one more CPU feature, and
// in a namespace of their own.
#undef HWY_DISABLED_TARGETS
#undef HWY_BASELINE_TARGETS
#define HWY_BASELINE_TARGETS HWY_AVX3
#define HWY_COMPILE_ONLY_STATIC
#include "hwy/highway.h"
#undef HWY_TARGET_STR
#define HWY_TARGET_STR HWY_TARGET_STR_AVX3 ",avx512bf16"
#undef HWY_NAMESPACE
#define HWY_NAMESPACE N_AVX3_WITH_BF16
namespace hwy {
namespace HWY_NAMESPACE = N_AVX3;  // NOLINT(misc-unused-alias-decls): the next header uses it.
}

#include "interp/matmul/arithmetic_inl.h"

HWY_BEFORE_NAMESPACE();
namespace smalti::interp::matmul::HWY_NAMESPACE {
namespace {

struct Bf16Product {
  using Sum = float;
  static constexpr bool kIsFloat = true;
  static constexpr int64_t kElementsPerWord = 2;
  static HWY_INLINE hn::Vec<FloatTag> Add(hn::Vec<FloatTag> sum, Words lhs, Words rhs) {
    return {_mm512_dpbf16_ps(sum.raw, reinterpret_cast<__m512bh>(lhs.raw),
                             reinterpret_cast<__m512bh>(rhs.raw))};
  }
};

// Indices that alternate between 16-bit lanes 0, 1, 2... and `second`, `second` + 1...
HWY_INLINE __m512i Alternating(int second) {
  const WordTag d;
  return hn::Add(hn::Mul(hn::Iota(d, 0), hn::Set(d, 0x10001)), hn::Set(d, second << 16)).raw;
}

struct Bf16Reader : Bf16AsWordsReader {
  static HWY_INLINE Words Across(const std::byte* p, int64_t row_bytes) {
    return {_mm512_permutex2var_epi16(_mm512_castsi256_si512(LoadAs<uint16_t>(p).raw),
                                      Alternating(32),
                                      _mm512_castsi256_si512(LoadAs<uint16_t>(p + row_bytes).raw))};
  }
};

struct RoundingReader {
  using Element = float;
  static constexpr int64_t kElementsPerWord = 2;
  static constexpr bool kHoldsWords = false;
  static HWY_INLINE __m512i Round(const std::byte* low, const std::byte* high) {
    return reinterpret_cast<__m512i>(
        _mm512_cvtne2ps_pbh(LoadAs<float>(high).raw, LoadAs<float>(low).raw));
  }
  static HWY_INLINE Words Along(const std::byte* p) { return {Round(p, p + sizeof(Words))}; }
  static HWY_INLINE Words Across(const std::byte* p, int64_t row_bytes) {
    return {_mm512_permutexvar_epi16(Alternating(16), Round(p, p + row_bytes))};
  }
};

constexpr Arithmetic kBf16 = MakeArithmetic<Bf16Product, RoundingReader, Bf16Reader>();

}  // namespace
}  // namespace smalti::interp::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

namespace smalti::interp::matmul {

const Arithmetic* Avx512Bf16Arithmetic() {
  const bool runs =
      (hwy::SupportedTargets() & HWY_AVX3) != 0 && __builtin_cpu_supports("avx512bf16");
  return runs ? &HWY_NAMESPACE::kBf16 : nullptr;
}

}  // namespace smalti::interp::matmul

#else

namespace smalti::interp::matmul {

const Arithmetic* Avx512Bf16Arithmetic() { return nullptr; }

}  // namespace smalti::interp::matmul

#endif
