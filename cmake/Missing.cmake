# Collects the build dependencies that are absent, so that one message names them all.

# need(WHAT VARIABLE DEBIAN HOMEBREW): VARIABLE is true if WHAT is there.
macro(need what variable debian homebrew)
  if(NOT ${variable})
    list(APPEND missing "${what}")
    list(APPEND missing_debian ${debian})
    list(APPEND missing_homebrew ${homebrew})
  endif()
endmacro()

function(stop_if_any_is_missing)
  if(NOT missing)
    return()
  endif()
  list(REMOVE_DUPLICATES missing_homebrew)
  list(JOIN missing ", " names)
  list(JOIN missing_debian " " debian)
  list(JOIN missing_homebrew " " homebrew)
  message(FATAL_ERROR
    " Smalti cannot be built without: ${names}\n"
    "   Debian or Ubuntu:  sudo apt-get install ${debian}\n"
    "   Homebrew:          brew install ${homebrew}\n"
    " If they are in a place of their own, name it in CMAKE_PREFIX_PATH.\n"
    " A wheel of Smalti needs none of them: see docs/install.md.")
endfunction()
