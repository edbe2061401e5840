add_library(smalti_threads STATIC thread_pool.cc)
target_link_libraries(smalti_threads PUBLIC smalti_simd Threads::Threads absl::function_ref)
