add_library(smalti_diagnostics STATIC
  acceptance.cc
  finding.cc
  refusal.cc)
compile_in_batches(smalti_diagnostics 3)
target_compile_options(smalti_diagnostics PRIVATE -O2)
target_link_libraries(smalti_diagnostics PUBLIC smalti_base absl::str_format)
