smalti_benchmark(matmul_bench matmul_bench.cc peak.cc LINK smalti_matmul smalti_highway)
