smalti_test(lowering_test lowering_test.cc LINK smalti_lowering)

# Configure with -DSMALTI_BUILD_FUZZERS=ON -DSMALTI_SANITIZER=address,fuzzer-no-link, and seed it
# with the parts of the .mlir files here and in tests/dialect. MLIR's libraries are not instrumented,
# so it needs ASAN_OPTIONS=allow_user_poisoning=0.
option(SMALTI_BUILD_FUZZERS "Build the libFuzzer targets" OFF)
add_library(import_fuzzer_code OBJECT import_fuzzer.cc)
if(SMALTI_BUILD_FUZZERS)
  add_executable(import_fuzzer)
  target_link_libraries(import_fuzzer PRIVATE import_fuzzer_code smalti_lowering)
  target_link_options(import_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
