add_library(smalti_plan STATIC
  broadcasts.cc
  buffer_uses.cc
  builder.cc
  bypass.cc
  chain.cc
  control.cc
  coverage.cc
  debug_info.cc
  declarations.cc
  elementwise.cc
  expand.cc
  flows.cc
  fusion.cc
  independence.cc
  liveness.cc
  loop_rerolling.cc
  loop_vectorization.cc
  matrix_unit_ops.cc
  memory_ops.cc
  plan.cc
  polling.cc
  refusals.cc
  reordering.cc
  scalar_ops.cc
  sparse_ops.cc
  vector_ops.cc
  cost/dry_run.cc
  cost/op_cost.cc
  cost/segments.cc)
compile_in_batches(smalti_plan 12 cost/op_cost.cc liveness.cc)  # Its `using enum` clashes with the others'.
target_link_libraries(smalti_plan PUBLIC smalti_runtime PRIVATE smalti_rules smalti_mlir_headers)
