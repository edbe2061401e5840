smalti_benchmark(matmul_bench matmul_bench.cc peak.cc LINK smalti_matmul smalti_highway)

option(SMALTI_COMPARE_MATMUL_LIBRARIES "Build a benchmark against OpenBLAS and oneDNN" OFF)
if(SMALTI_COMPARE_MATMUL_LIBRARIES)
  # Not by find_package: Debian's oneDNN would ask for OpenCL's headers.
  find_library(SMALTI_OPENBLAS openblas)
  find_library(SMALTI_ONEDNN dnnl)
  if(SMALTI_OPENBLAS AND SMALTI_ONEDNN)
    add_executable(matmul_libraries_bench libraries_bench.cc peak.cc)
    target_link_libraries(matmul_libraries_bench PRIVATE
                          smalti_matmul smalti_highway ${SMALTI_OPENBLAS} ${SMALTI_ONEDNN})
  else()
    message(WARNING "matmul_libraries_bench needs OpenBLAS and oneDNN "
                    "(on Debian, libopenblas-serial-dev and libdnnl-dev).")
  endif()
endif()
