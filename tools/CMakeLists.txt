add_executable(smalti-opt smalti_opt.cc)
target_link_libraries(smalti-opt PRIVATE smalti_translations MLIROptLib MLIRTranslateLib LLVMRemarks)

add_library(smalti_npy STATIC npy.cc)
target_link_libraries(smalti_npy PUBLIC smalti_runtime)

add_executable(smalti-interp smalti_interp.cc)
target_link_libraries(smalti-interp PRIVATE smalti_npy smalti_plan smalti_mlir_headers LLVMSupport)

add_library(smalti_old_glibc OBJECT old_glibc.cc)

foreach(tool IN ITEMS smalti-opt smalti-interp)
  target_compile_definitions(${tool} PRIVATE SMALTI_VERSION="${PROJECT_VERSION}")
  if(LINUX)
    target_link_libraries(${tool} PRIVATE smalti_old_glibc)
  endif()
  install(TARGETS ${tool} DESTINATION smalti/_bin COMPONENT python)
endforeach()
