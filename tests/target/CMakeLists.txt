smalti_test(chips_test chips_test.cc LINK smalti_target)
