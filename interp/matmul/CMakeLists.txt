add_library(smalti_matmul STATIC
  avx512_bf16_kernels.cc avx512_vnni_kernels.cc highway_kernels.cc matmul.cc operand.cc)
target_link_libraries(smalti_matmul PRIVATE smalti_highway smalti_simd)
