set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

# The extension shares a process with jaxlib's own MLIR, so it must export none of ours.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)
find_program(SMALTI_CCACHE ccache)
if(SMALTI_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      "${CMAKE_COMMAND}" -E env "CCACHE_BASEDIR=${root}" "${SMALTI_CCACHE}")
endif()

# A TPU has no fused multiply-add, and results must not depend on the compiler's choices.
add_compile_options(-Wall -Wextra -ffp-contract=off -ffunction-sections -fdata-sections)
if(SMALTI_SANITIZER)
  add_compile_options(-fsanitize=${SMALTI_SANITIZER} -fno-omit-frame-pointer -g1 -O1)
  add_link_options(-fsanitize=${SMALTI_SANITIZER})
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld SMALTI_HAS_LLD)
if(NOT APPLE)
  add_link_options($<$<BOOL:${SMALTI_HAS_LLD}>:-fuse-ld=lld> LINKER:--gc-sections,--as-needed)
endif()

include_directories("${root}")
include_directories(SYSTEM "${PROJECT_BINARY_DIR}")  # TableGen's output

# compile_in_batches(TARGET SIZE [SOURCE...]): parsing headers is most of the time of a build and of
# clang-tidy, so SIZE sources share one parse. The SOURCEs stay on their own.
function(compile_in_batches target size)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE ${size}
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  if(ARGN)
    set_source_files_properties(${ARGN} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endfunction()
