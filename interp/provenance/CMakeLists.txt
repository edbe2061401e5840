add_library(smalti_provenance STATIC
  recorder.cc
  tape.cc)
compile_in_batches(smalti_provenance 2)
target_compile_options(smalti_provenance PRIVATE -O2)
target_link_libraries(smalti_provenance PUBLIC smalti_ops)
