# Configured as tests/lowering's fuzzer is.
add_library(npy_fuzzer_code OBJECT npy_fuzzer.cc)
target_link_libraries(npy_fuzzer_code PRIVATE smalti_npy)
if(SMALTI_BUILD_FUZZERS)
  add_executable(npy_fuzzer)
  target_link_libraries(npy_fuzzer PRIVATE npy_fuzzer_code smalti_npy)
  target_link_options(npy_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
