add_library(smalti_memory STATIC
  packing.cc
  place.cc
  poison.cc
  ref.cc
  region.cc
  repack.cc
  runs.cc
  shadow.cc
  storage.cc
  strided.cc)
compile_in_batches(smalti_memory 9)
target_compile_options(smalti_memory PRIVATE -O2)
target_link_libraries(smalti_memory PUBLIC smalti_base smalti_simd smalti_threads absl::function_ref)
