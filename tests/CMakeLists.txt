add_subdirectory(interp)
