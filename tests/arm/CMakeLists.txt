# The SIMD kernels and their tests alone, which need no MLIR. `./dev test arm` builds them.
cmake_minimum_required(VERSION 3.25)
project(smalti_simd LANGUAGES CXX)

include(../../cmake/Options.cmake)
include(../../cmake/Testing.cmake)
find_package(hwy CONFIG REQUIRED)
find_package(GTest CONFIG REQUIRED)
enable_testing()

foreach(part IN ITEMS simd matmul)
  add_subdirectory(../../interp/${part} ${part})
  add_subdirectory(../interp/${part} ${part}_tests)
endforeach()
