add_library(smalti_matmul STATIC
  amx_kernels.cc avx512_bf16_kernels.cc highway_kernels.cc matmul.cc operand.cc zero_runs.cc)
target_link_libraries(smalti_matmul PRIVATE smalti_highway smalti_simd)
