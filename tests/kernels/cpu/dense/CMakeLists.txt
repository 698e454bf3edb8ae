convtune_add_test(cpu_dense test_dense.c)
convtune_add_test(cpu_dense_fused test_fused.c)
