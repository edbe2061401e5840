find_package(MLIR CONFIG HINTS /usr/lib/llvm-22 /opt/homebrew/opt/llvm@22)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "Smalti needs MLIR 22. On Debian, `./dev build` installs it; "
                      "elsewhere, install it and set MLIR_DIR.")
endif()
find_package(absl CONFIG REQUIRED)
find_package(cereal CONFIG REQUIRED)
find_package(cppzmq CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Distributions make MLIR's static libraries depend on the 130 MB libLLVM, of which they use only
# the support library.
get_directory_property(imported IMPORTED_TARGETS)
foreach(target IN LISTS imported)
  get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
  if(target MATCHES "^MLIR" AND libraries)
    list(TRANSFORM libraries REPLACE "^LLVM$" LLVMSupport)
    set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
  endif()
endforeach()

# For every target that includes MLIR's or LLVM's headers. Such code runs once for each kernel and
# is slow to compile, hence the lighter optimisation.
add_library(smalti_mlir_headers INTERFACE)
target_include_directories(smalti_mlir_headers SYSTEM INTERFACE
                           ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_compile_options(smalti_mlir_headers INTERFACE $<IF:$<BOOL:${SMALTI_SANITIZER}>,-O0,-O1>)

if(SMALTI_BUILD_TESTS)
  find_package(GTest CONFIG REQUIRED)
  find_package(benchmark CONFIG REQUIRED)
endif()
