convtune_add_test(cpu_dense dense_test.c rig.c)
