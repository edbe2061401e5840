set(SMALTI_XLA_INCLUDE_DIR "" CACHE PATH "XLA's FFI headers; by default those of Python's jaxlib")
set(SMALTI_EXTENSION_DIR "${CMAKE_CURRENT_BINARY_DIR}" CACHE PATH "Where the extension is built")

function(ask_python variable code)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "${code}" OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()
ask_python(nanobind_ROOT "import nanobind; print(nanobind.cmake_dir())")
find_package(nanobind CONFIG REQUIRED)
if(NOT SMALTI_XLA_INCLUDE_DIR)
  ask_python(SMALTI_XLA_INCLUDE_DIR "import jaxlib; print(jaxlib.__path__[0] + '/include')")
endif()

if(NOT SKBUILD)
  set(keep_symbols NOSTRIP)  # For profilers and debuggers.
endif()
# nanobind offers the stable ABI of Python 3.11 only with its runtime in a package of its own.
nanobind_add_module(_native ${keep_symbols} NB_SUPPRESS_WARNINGS NOMINSIZE
  BACKEND_MODULE nanobind_backend BACKEND_PYPI nanobind_backend STABLE_ABI_VERSION 3.11
  native/activity.cc
  native/buffers.cc
  native/dot_handler.cc
  native/math_handler.cc
  native/job.cc
  native/kernel_handler.cc
  native/ledger.cc
  native/listener.cc
  native/module.cc
  native/notes.cc
  native/program_cache.cc
  native/progress_bar.cc
  native/run_settings.cc
  native/timing.cc)
compile_in_batches(_native 7)
target_include_directories(_native SYSTEM PRIVATE "${SMALTI_XLA_INCLUDE_DIR}")
target_link_libraries(_native PRIVATE smalti_chips smalti_interp smalti_lowering smalti_plan smalti_pod)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${SMALTI_EXTENSION_DIR}")
# jaxlib has an MLIR of its own in the same process, so none of ours may be exported.
if(APPLE)
  target_link_options(_native PRIVATE "LINKER:-exported_symbol,_PyInit__native")
else()
  target_link_options(_native PRIVATE "LINKER:--exclude-libs,ALL")
  target_link_libraries(_native PRIVATE smalti_old_glibc)
endif()

install(TARGETS _native LIBRARY DESTINATION smalti COMPONENT python)
