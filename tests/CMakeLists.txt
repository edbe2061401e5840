add_subdirectory(interp)
add_subdirectory(target)
add_subdirectory(dialect)
add_subdirectory(lowering)
add_subdirectory(tools)

# Without lit the test fails, rather than going missing.
get_filename_component(python_directory "${Python_EXECUTABLE}" DIRECTORY)
find_program(SMALTI_LIT lit HINTS ${python_directory})
list(GET MLIR_INCLUDE_DIRS 0 mlir_include)
add_test(NAME lit COMMAND $<IF:$<BOOL:${SMALTI_LIT}>,${SMALTI_LIT},lit> --succinct --verbose
         --param bin=${CMAKE_RUNTIME_OUTPUT_DIRECTORY} --param llvm=${LLVM_TOOLS_BINARY_DIR}
         --param mlir_include=${mlir_include} --param output=${CMAKE_CURRENT_BINARY_DIR}/lit
         ${CMAKE_CURRENT_SOURCE_DIR})
