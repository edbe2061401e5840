#include "bench/matmul/peak.h"

namespace smalti::bench {

#ifdef __x86_64__
namespace {

constexpr int kRounds = 200'000;
constexpr int kChains = 14;  // Enough to hide the latency on x86, in its 16 registers.

// In assembly, so that the compiler can neither drop nor merge the independent chains.
#define SMALTI_CHAINS(instruction) \
  ".irp i,0,1,2,3,4,5,6,7,8,9,10,11,12,13\n" instruction "\n.endr\n"

template <typename Loop>
double Rate(int operations, Loop loop) {
  const double start = ThreadSeconds();
  loop(kRounds);
  return 1.0 * kRounds * kChains * operations / (ThreadSeconds() - start);
}

#define SMALTI_LOOP(instruction)                                                                 \
  [](long rounds) {                                                                              \
    asm volatile("vzeroall\n1:\n" SMALTI_CHAINS(instruction) "dec %0\njnz 1b\nvzeroupper"        \
                 : "+r"(rounds)                                                                  \
                 :                                                                               \
                 : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                   "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                \
  }

}  // namespace

double MeasurePeak(std::string_view path, interp::ElementType type) {
  if (!IsFloat(type)) {
    if (path.starts_with("AVX3") && __builtin_cpu_supports("avx512vnni"))
      return Rate(128, SMALTI_LOOP("vpdpbusd %%zmm14,%%zmm15,%%zmm\\i"));
    if (path == "AVX2" && __builtin_cpu_supports("avxvnni"))
      return Rate(64, SMALTI_LOOP("%{vex%} vpdpbusd %%ymm14,%%ymm15,%%ymm\\i"));
    // Without VNNI, only products of 16 bits never saturate.
    if (path == "AVX3") {
      return Rate(
          64, SMALTI_LOOP("vpmaddwd %%zmm14,%%zmm14,%%zmm15\nvpaddd %%zmm15,%%zmm\\i,%%zmm\\i"));
    }
    if (path != "AVX2") return 0;
    return Rate(32,
                SMALTI_LOOP("vpmaddwd %%ymm14,%%ymm14,%%ymm15\nvpaddd %%ymm15,%%ymm\\i,%%ymm\\i"));
  }
  if (path == "AVX3_BF16" && type == interp::ElementType::kBf16) {
    return Rate(64, SMALTI_LOOP("vdpbf16ps %%zmm14,%%zmm15,%%zmm\\i"));
  }
  if (path.starts_with("AVX3")) {
    return Rate(32, SMALTI_LOOP("vfmadd231ps %%zmm14,%%zmm15,%%zmm\\i"));
  }
  if (path == "AVX2") return Rate(16, SMALTI_LOOP("vfmadd231ps %%ymm14,%%ymm15,%%ymm\\i"));
  return 0;
}
#else
double MeasurePeak(std::string_view /*path*/, interp::ElementType /*type*/) { return 0; }
#endif

}  // namespace smalti::bench
