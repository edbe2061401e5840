add_subdirectory(simd)
add_subdirectory(matmul)

smalti_test(interp_test
  channel_test.cc contract_test.cc footprint_test.cc lane_taint_test.cc memory_test.cc run_test.cc
  view_test.cc LINK smalti_plan)
smalti_test(pod_test link_test.cc pod_test.cc LINK cppzmq smalti_plan smalti_pod)
if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  target_sources(pod_test PRIVATE out_of_memory_test.cc)
  target_link_options(pod_test PRIVATE "LINKER:--wrap=_ZnwmSt11align_val_t")
endif()
