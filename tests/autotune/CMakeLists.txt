add_library(convtune_test_planted STATIC planted.c)
target_link_libraries(convtune_test_planted PUBLIC convtune_test_support)

foreach(name auto bad_moments rival cache cache_limit claims degrade features planner record slice_offers slices unfused
             verify)
  convtune_add_test(${name} test_${name}.c LABELS quick)
  target_link_libraries(test_${name} PRIVATE convtune_test_planted)
endforeach()
convtune_add_test(rules test_rules.c)
target_link_libraries(test_rules PRIVATE convtune_test_planted)
convtune_add_test(ranks test_ranks.c)
target_link_libraries(test_ranks PRIVATE convtune_test_planted)
convtune_add_test(fused_flaws test_fused_flaws.c LABELS quick)
