add_executable(smalti-opt smalti_opt.cc)
target_link_libraries(smalti-opt PRIVATE smalti_dialect smalti_lowering MLIRBytecodeWriter)

add_library(smalti_npy STATIC npy.cc)
target_link_libraries(smalti_npy PUBLIC smalti_interp)

add_executable(smalti-interp smalti_interp.cc)
target_link_libraries(smalti-interp PRIVATE smalti_npy smalti_plan smalti_mlir_headers LLVMSupport)

target_compile_definitions(smalti-opt PRIVATE SMALTI_VERSION="${PROJECT_VERSION}")
target_compile_definitions(smalti-interp PRIVATE SMALTI_VERSION="${PROJECT_VERSION}")
if(SKBUILD)
  install(TARGETS smalti-opt smalti-interp DESTINATION "${SKBUILD_SCRIPTS_DIR}" COMPONENT python)
endif()
