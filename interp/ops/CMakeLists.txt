add_library(smalti_ops STATIC
  access.cc
  chain.cc
  contract.cc
  debug.cc
  fused_chain.cc
  independence.cc
  indexed.cc
  indirect_dma.cc
  lane_taint.cc
  matrix_unit.cc
  non_finite.cc
  random.cc
  reduce.cc
  scalar.cc
  scan.cc
  shape.cc
  strip_taints.cc
  sync.cc
  uniform_taints.cc
  vector_taint.cc
  view.cc)
compile_in_batches(smalti_ops 10)
target_compile_options(smalti_ops PRIVATE -O2)
target_link_libraries(smalti_ops PUBLIC smalti_machine smalti_matmul)
