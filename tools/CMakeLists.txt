add_executable(smalti-opt smalti_opt.cc)
target_link_libraries(smalti-opt PRIVATE smalti_dialect smalti_lowering MLIRBytecodeWriter)
