add_subdirectory(simd)
add_subdirectory(matmul)

smalti_test(interp_test
  timing/channel_test.cc ops/contract_test.cc runtime/host_memory_test.cc ops/lane_taint_test.cc
  memory/memory_test.cc runtime/run_test.cc
  memory/view_test.cc plan/plain_mode_test.cc plan/random_kernel.cc plan/random_loop.cc
  LINK smalti_plan)
smalti_test(pod_test pod/link_test.cc pod/pod_test.cc LINK cppzmq smalti_plan smalti_pod)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_sources(pod_test PRIVATE pod/out_of_memory_test.cc)
  target_link_options(pod_test PRIVATE "LINKER:--wrap=_ZnwmSt11align_val_t")
endif()
