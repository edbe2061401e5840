add_subdirectory(simd)
add_subdirectory(matmul)

# Everything that runs a planned kernel. It needs no MLIR.
add_library(smalti_interp STATIC
  acceptance.cc
  checks/access_history.cc
  checks/bounds.cc
  checks/carried_flights.cc
  checks/checks.cc
  checks/early_fetch.cc
  checks/flights.cc
  checks/memory_limit.cc
  checks/race.cc
  checks/race_wording.cc
  checks/revisit.cc
  checks/semaphores.cc
  checks/undefined.cc
  checks/values.cc
  dot.cc
  exec/breakpoints.cc
  exec/call.cc
  exec/core.cc
  exec/finding_log.cc
  exec/message.cc
  exec/origins.cc
  exec/parallel.cc
  exec/portable_site.cc
  exec/split.cc
  exec/team.cc
  exec/values.cc
  exec/window.cc
  exec/wording.cc
  finding.cc
  footprint.cc
  memory/packing.cc
  memory/place.cc
  memory/poison.cc
  memory/ref.cc
  memory/region.cc
  memory/repack.cc
  memory/shadow.cc
  memory/storage.cc
  memory/strided.cc
  ops/access.cc
  ops/block_taint.cc
  ops/chain.cc
  ops/contract.cc
  ops/debug.cc
  ops/indexed.cc
  ops/indirect_dma.cc
  ops/lane_taint.cc
  ops/matrix_unit.cc
  ops/non_finite.cc
  ops/random.cc
  ops/reduce.cc
  ops/scalar.cc
  ops/scan.cc
  ops/shape.cc
  ops/sync.cc
  ops/view.cc
  pod/deadlock.cc
  pod/delivery.cc
  pod/device_call.cc
  pod/testimony.cc
  run.cc
  timing/channel.cc
  timing/figures.cc
  timing/segment.cc
  timing/stopwatch.cc
  timing/traffic.cc)
compile_in_batches(smalti_interp 11)
target_compile_options(smalti_interp PRIVATE -O2)
target_link_libraries(smalti_interp PUBLIC
  smalti_chips smalti_matmul smalti_simd Threads::Threads absl::flat_hash_map absl::function_ref
  absl::inlined_vector absl::node_hash_map absl::statusor absl::str_format absl::strings)

# Several devices and hosts.
add_library(smalti_pod STATIC
  pod/device.cc
  pod/dry_run.cc
  pod/execution.cc
  pod/link.cc
  pod/patience.cc
  pod/pod.cc
  pod/schedule.cc
  pod/wire.cc)
compile_in_batches(smalti_pod 8)
target_compile_options(smalti_pod PRIVATE -O2)
target_link_libraries(smalti_pod PUBLIC smalti_interp PRIVATE cereal::cereal cppzmq)

add_library(smalti_plan STATIC
  plan/builder.cc
  plan/chain.cc
  plan/control.cc
  plan/declarations.cc
  plan/dry.cc
  plan/elementwise.cc
  plan/expand.cc
  plan/matrix_unit_ops.cc
  plan/memory_ops.cc
  plan/op_work.cc
  plan/plan.cc
  plan/polling.cc
  plan/scalar_ops.cc
  plan/schedule.cc
  plan/segments.cc
  plan/sparse_ops.cc
  plan/vector_ops.cc)
compile_in_batches(smalti_plan 8 plan/op_work.cc)  # Its `using enum` clashes with the others'.
target_link_libraries(smalti_plan PUBLIC smalti_interp PRIVATE smalti_dialect smalti_mlir_headers)
