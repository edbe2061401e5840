add_library(smalti_plan STATIC
  builder.cc
  chain.cc
  control.cc
  declarations.cc
  dry.cc
  elementwise.cc
  expand.cc
  matrix_unit_ops.cc
  memory_ops.cc
  op_work.cc
  plan.cc
  polling.cc
  scalar_ops.cc
  schedule.cc
  segments.cc
  sparse_ops.cc
  vector_ops.cc)
compile_in_batches(smalti_plan 8 op_work.cc)  # Its `using enum` clashes with the others'.
target_link_libraries(smalti_plan PUBLIC smalti_runtime PRIVATE smalti_dialect smalti_mlir_headers)
