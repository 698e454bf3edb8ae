convtune_add_test(mutations test_mutations.c targets.c)
target_compile_definitions(test_mutations PRIVATE SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds")

foreach(parser workload record)
  # Only scripts/fuzz builds these.
  add_executable(fuzz_${parser} EXCLUDE_FROM_ALL entry.c targets.c)
  target_compile_definitions(fuzz_${parser} PRIVATE FUZZ_TARGET=fuzz_${parser})
  target_link_libraries(fuzz_${parser} PRIVATE convtune_static convtune_internal)
  target_link_options(fuzz_${parser} PRIVATE -fsanitize=fuzzer)
endforeach()
