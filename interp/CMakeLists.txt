add_subdirectory(simd)
add_subdirectory(matmul)
