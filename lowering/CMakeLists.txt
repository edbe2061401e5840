add_library(smalti_lowering STATIC
  backend_config.cc decomposing_import_rules.cc import.cc import_rules.cc locations.cc op_importer.cc
  sparse_import_rules.cc vector_builder.cc
  export.cc legalize.cc listing.cc mosaic.cc op_exporter.cc sparse_op_exporter.cc twins.cc)
compile_in_batches(smalti_lowering 8)
target_link_libraries(smalti_lowering PRIVATE smalti_dialect MLIRBytecodeWriter)
