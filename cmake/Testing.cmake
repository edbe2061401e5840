# smalti_test(NAME SOURCES... LINK LIBRARIES...): a GoogleTest program that CTest runs.
function(smalti_test name)
  cmake_parse_arguments(arg "" "" LINK ${ARGN})
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${arg_LINK} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

# smalti_benchmark(NAME SOURCES... LINK LIBRARIES...): a Google Benchmark program.
function(smalti_benchmark name)
  cmake_parse_arguments(arg "" "" LINK ${ARGN})
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${arg_LINK} benchmark::benchmark_main)
endfunction()
