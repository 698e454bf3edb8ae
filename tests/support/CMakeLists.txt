add_library(convtune_test_support STATIC checks.c coverage.c fusions.c layer.c random_lines.c slices.c
                                        support.c tensors.c tester.c)
target_link_libraries(convtune_test_support PUBLIC convtune_static convtune_internal
                                                   ${CMOCKA_LIBRARIES})
