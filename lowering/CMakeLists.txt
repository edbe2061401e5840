add_library(smalti_lowering STATIC
  backend_config.cc export.cc import.cc import_rules.cc listing.cc locations.cc mosaic.cc
  op_exporter.cc op_importer.cc sparse_import_rules.cc sparse_op_exporter.cc twins.cc)
compile_in_batches(smalti_lowering 6)
target_link_libraries(smalti_lowering PRIVATE smalti_dialect MLIRBytecodeWriter)
