add_library(smalti_timing STATIC
  channel.cc
  timing_observer.cc
  torus.cc
  traffic.cc)
compile_in_batches(smalti_timing 4)
target_compile_options(smalti_timing PRIVATE -O2)
target_link_libraries(smalti_timing PUBLIC smalti_machine)
