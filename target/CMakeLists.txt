add_library(smalti_target STATIC chips.cc)
