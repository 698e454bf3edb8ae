convtune_add_test(winograd_loops test_loops.c direct.c LABELS quick)
convtune_add_test(winograd test_winograd.c direct.c)
