smalti_test(matmul_test mixed_bytes.cc model.cc numerics_test.cc sweep_test.cc
  LINK smalti_matmul smalti_highway)
