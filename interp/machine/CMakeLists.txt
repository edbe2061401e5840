add_library(smalti_machine STATIC
  breakpoints.cc
  buffer_usage.cc
  call.cc
  core.cc
  device_state.cc
  finding_log.cc
  message.cc
  origins.cc
  segment.cc
  values.cc
  window.cc
  wording.cc
  write_claims.cc)
compile_in_batches(smalti_machine 8)
target_compile_options(smalti_machine PRIVATE -O2)
target_link_libraries(smalti_machine PUBLIC
  smalti_diagnostics smalti_memory absl::inlined_vector absl::node_hash_map)
