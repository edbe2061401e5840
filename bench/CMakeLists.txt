add_subdirectory(simd)
add_subdirectory(matmul)

smalti_benchmark(interp_bench interp_bench.cc LINK smalti_plan)
