add_library(smalti_runtime STATIC
  deadlock.cc
  delivery.cc
  device_call.cc
  dot.cc
  host_memory.cc
  run.cc
  speculation.cc
  wait_for_graph.cc)
compile_in_batches(smalti_runtime 8)
target_compile_options(smalti_runtime PRIVATE -O2)
target_link_libraries(smalti_runtime PUBLIC smalti_checks smalti_orders smalti_ops smalti_provenance
                      smalti_timing)
