add_library(smalti_checks STATIC
  access_history.cc
  annotations.cc
  bounds.cc
  checks.cc
  cross_call_dmas.cc
  early_fetch.cc
  in_flight_dmas.cc
  independent_loops.cc
  input_write.cc
  memory_limit.cc
  nan.cc
  out_of_memory_words.cc
  race.cc
  race_wording.cc
  racy_data.cc
  revisit.cc
  semaphores.cc
  undefined.cc
  values.cc)
compile_in_batches(smalti_checks 7)
target_compile_options(smalti_checks PRIVATE -O2)
target_link_libraries(smalti_checks PUBLIC smalti_ops)

add_library(smalti_orders STATIC
  orders/hidden_race.cc
  orders/order_search.cc
  orders/replay.cc
  orders/sync_graph.cc
  orders/trace.cc
  orders/trace_recorder.cc)
compile_in_batches(smalti_orders 6)
target_compile_options(smalti_orders PRIVATE -O2)
target_link_libraries(smalti_orders PUBLIC smalti_ops)
