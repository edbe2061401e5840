find_program(SMALTI_TBLGEN mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
set(records base.td debug_ops.td kernel_ops.td memory_ops.td mxu_ops.td ops.td sparse_ops.td
            sync_ops.td vector_ops.td)
list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)

# generate(OUTPUT RECORDS FLAGS...) runs TableGen, and adds OUTPUT to `generated`.
macro(generate output input)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${SMALTI_TBLGEN} ${ARGN} -I${PROJECT_SOURCE_DIR} ${includes} --write-if-changed
            ${CMAKE_CURRENT_SOURCE_DIR}/${input} -o ${output}
    DEPENDS ${records})
  list(APPEND generated ${output})
endmacro()
generate(dialect.h.inc base.td -gen-dialect-decls)
generate(dialect.cc.inc base.td -gen-dialect-defs)
generate(enums.h.inc base.td -gen-enum-decls)
generate(enums.cc.inc base.td -gen-enum-defs)
generate(types.h.inc base.td -gen-typedef-decls)
generate(types.cc.inc base.td -gen-typedef-defs)
generate(interfaces.h.inc base.td -gen-op-interface-decls)
generate(interfaces.cc.inc base.td -gen-op-interface-defs)
generate(ops.h.inc ops.td -gen-op-decls)
generate(ops.cc.inc ops.td -gen-op-defs)
add_custom_target(smalti_dialect_generated DEPENDS ${generated})

add_library(smalti_dialect STATIC
  computed_effects.cc context.cc debug_ops.cc effects.cc fold.cc kernel_ops.cc memory_ops.cc
  nesting.cc ops.cc optimize.cc source.cc sparse_ops.cc supported.cc sync_ops.cc types.cc
  vector_ops.cc)
compile_in_batches(smalti_dialect 8 ops.cc)  # That one is slow enough.
add_dependencies(smalti_dialect smalti_dialect_generated)
target_link_libraries(smalti_dialect PUBLIC
  smalti_mlir_headers MLIRArithDialect MLIRMathDialect MLIRParser MLIRSCFDialect MLIRTransformUtils
  MLIRVectorDialect MLIRViewLikeInterface)

add_library(smalti_rules STATIC
  rules/alignment_rules.cc rules/checker.cc rules/divisibility.cc rules/dma_rules.cc
  rules/matmul_rules.cc rules/names.cc rules/shape_rules.cc rules/tiling.cc rules/type_rules.cc)
compile_in_batches(smalti_rules 9)
# Mostly tables, which gain nothing from more.
target_compile_options(smalti_rules PRIVATE -O1)
target_link_libraries(smalti_rules PUBLIC smalti_target smalti_dialect PRIVATE absl::strings)

# Apart, so that only smalti-opt links MLIR's pass manager.
add_library(smalti_passes STATIC passes.cc)
target_link_libraries(smalti_passes PUBLIC smalti_rules MLIRPass)

# Rewrites docs/ops.md. A test fails if that would change it.
if(SMALTI_BUILD_TESTS)
  list(GET MLIR_INCLUDE_DIRS 0 mlir_include)
  add_custom_target(smalti_op_reference
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/llvm-tblgen --dump-json -I${PROJECT_SOURCE_DIR} ${includes}
            ${CMAKE_CURRENT_SOURCE_DIR}/ops.td -o ops.json
    COMMAND python3 ${CMAKE_CURRENT_SOURCE_DIR}/op_reference.py ops.json
            ${PROJECT_SOURCE_DIR}/docs/ops.md ${mlir_include})
endif()
