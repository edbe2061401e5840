smalti_test(simd_test
  conversion_test.cc elementwise_test.cc fused_test.cc movement_test.cc reduce_test.cc
  scalar_test.cc support.cc transcendental_test.cc
  LINK smalti_simd smalti_highway)
# The tests are slower to compile than to run.
target_compile_options(simd_test PRIVATE -O1)
