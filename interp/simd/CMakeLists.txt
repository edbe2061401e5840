# Highway with only AVX-512, AVX2, NEON and the portable fallback: each further target costs a
# compilation. HWY_NEON*2 is HWY_NEON_WITHOUT_AES, aarch64's baseline, which Highway 1.0.3 lacks.
add_library(smalti_highway INTERFACE)
target_link_libraries(smalti_highway INTERFACE hwy::hwy)
target_compile_definitions(smalti_highway INTERFACE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_NEON|HWY_NEON*2|HWY_EMU128|HWY_SCALAR))")

add_library(smalti_simd STATIC
  conversion.cc elementwise.cc find_pattern.cc float_mode.cc fused.cc reduce.cc repack.cc
  rough.cc transpose.cc)
target_link_libraries(smalti_simd PRIVATE smalti_highway)
