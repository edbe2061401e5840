add_library(smalti_lowering STATIC
  backend_config.cc decomposing_import_rules.cc import.cc import_rules.cc locations.cc op_importer.cc
  sparse_import_rules.cc vector_builder.cc
  export.cc legalize.cc listing.cc mosaic.cc op_exporter.cc op_mappings.cc sparse_op_exporter.cc)
compile_in_batches(smalti_lowering 8)
target_link_libraries(smalti_lowering PRIVATE smalti_dialect MLIRBytecodeWriter)

# For smalti-opt alone.
add_library(smalti_translations STATIC translations.cc)
target_link_libraries(smalti_translations PUBLIC smalti_passes PRIVATE smalti_lowering MLIRTranslateLib)
