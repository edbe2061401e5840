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
  native/binding/chips.cc
  native/binding/coverage.cc
  native/binding/findings.cc
  native/binding/module.cc
  native/binding/rules.cc
  native/binding/standalone.cc
  native/binding/timing.cc
  native/binding/tracing.cc
  native/ffi/buffers.cc
  native/ffi/dot_handler.cc
  native/ffi/fill_handler.cc
  native/ffi/kernel_handler.cc
  native/ffi/math_handler.cc
  native/ffi/notes.cc
  native/process/activity.cc
  native/process/allocator.cc
  native/process/coverage_store.cc
  native/process/debugger.cc
  native/process/finding_store.cc
  native/process/job.cc
  native/process/listener.cc
  native/process/profile_dict.cc
  native/process/program_cache.cc
  native/process/progress_bar.cc
  native/process/run_settings.cc
  native/process/signals.cc)
compile_in_batches(_native 8)
target_include_directories(_native SYSTEM PRIVATE "${SMALTI_XLA_INCLUDE_DIR}")
target_link_libraries(_native PRIVATE smalti_target smalti_runtime smalti_lowering smalti_plan smalti_pod)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${SMALTI_EXTENSION_DIR}")
# jaxlib has an MLIR of its own in the same process, so none of ours may be exported.
if(APPLE)
  target_link_options(_native PRIVATE "LINKER:-exported_symbol,_PyInit__native")
else()
  target_link_options(_native PRIVATE "LINKER:--exclude-libs,ALL")
  target_link_libraries(_native PRIVATE smalti_old_glibc)
endif()

install(TARGETS _native LIBRARY DESTINATION smalti COMPONENT python)
install(FILES smalti-children.pth _smalti_children.py DESTINATION . COMPONENT python)
