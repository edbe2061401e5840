add_subdirectory(simd)
add_subdirectory(matmul)

smalti_test(interp_test
  channel_test.cc contract_test.cc footprint_test.cc lane_taint_test.cc memory_test.cc run_test.cc LINK smalti_plan)
smalti_test(pod_test link_test.cc pod_test.cc LINK cppzmq smalti_plan smalti_pod)
