add_library(smalti_pod STATIC
  device.cc
  execution.cc
  idle_detector.cc
  leftover_barriers.cc
  link.cc
  pod.cc
  scheduler.cc
  standalone.cc
  wire.cc)
compile_in_batches(smalti_pod 9)
target_compile_options(smalti_pod PRIVATE -O2)
target_link_libraries(smalti_pod PUBLIC smalti_runtime PRIVATE cereal::cereal cppzmq)
