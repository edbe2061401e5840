add_subdirectory(simd)
add_subdirectory(matmul)

smalti_test(interp_test
  contract_test.cc lane_taint_test.cc memory_test.cc run_test.cc LINK smalti_plan)
