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
  thread_pool.cc
  values.cc
  window.cc
  wording.cc)
compile_in_batches(smalti_machine 8)
target_compile_options(smalti_machine PRIVATE -O2)
target_link_libraries(smalti_machine PUBLIC
  smalti_diagnostics smalti_memory Threads::Threads absl::inlined_vector absl::node_hash_map)
