convtune_add_test(every_algorithm test_every_algorithm.c LABELS quick)
target_compile_definitions(test_every_algorithm PRIVATE CASES="${PROJECT_SOURCE_DIR}/tests/cases")
convtune_add_test(aliasing test_aliasing.c LABELS quick)
convtune_add_test(fusion test_fusion.c LABELS quick)
convtune_add_test(run test_run.c LABELS quick)
convtune_add_test(workload test_workload.c LABELS quick)
convtune_add_test(compare test_compare.c)

convtune_add_test(traps test_traps.c)
if(CONVTUNE_HAS_CUDA)
  foreach(name every_algorithm traps)
    target_compile_definitions(test_${name} PRIVATE HAS_GPU)
    target_link_libraries(test_${name} PRIVATE convtune_test_gpu)
  endforeach()
endif()

convtune_add_test(allocation test_allocation.c LABELS quick)
foreach(function malloc calloc realloc aligned_alloc posix_memalign strdup free)
  target_link_options(test_allocation PRIVATE LINKER:--wrap=${function})
endforeach()

add_test(NAME example COMMAND first_convolution)
set_tests_properties(example PROPERTIES
  PASS_REGULAR_EXPRESSION "^cpu[^\n]+\n4 6 6 4\n6 9 9 6\n6 9 9 6\n4 6 6 4\n$"
  ENVIRONMENT CONVTUNE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/example-cache LABELS quick)

# The figures are PyTorch's for the same step in f64.
add_test(NAME fused_example COMMAND fused_layer)
set_tests_properties(fused_example PROPERTIES
  PASS_REGULAR_EXPRESSION
  "^y: 0.61 4.90 17.44 10.99\n.*: 8.48 40.32\ndw: 1.90 7.54 8.19\ndx: -0.37 1.00 -0.81 0.18\n.*: 11.03 13.00\n$"
  ENVIRONMENT CONVTUNE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/example-cache LABELS quick)
