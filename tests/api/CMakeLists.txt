convtune_add_test(every_algorithm test_every_algorithm.c LABELS quick)
target_compile_definitions(test_every_algorithm PRIVATE CASES="${PROJECT_SOURCE_DIR}/tests/cases")
