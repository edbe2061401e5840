add_library(smalti_base STATIC
  finding_kind.cc
  global_site.cc
  source_location.cc)
compile_in_batches(smalti_base 3)
target_compile_options(smalti_base PRIVATE -O2)
target_link_libraries(smalti_base PUBLIC
  smalti_target absl::flat_hash_map absl::statusor absl::strings absl::synchronization)
