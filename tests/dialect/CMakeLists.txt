smalti_test(effects_test effects_test.cc LINK smalti_dialect)
