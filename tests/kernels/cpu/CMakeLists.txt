convtune_add_test(cpu_device test_device.c LABELS quick)
convtune_add_test(cpu_fused_transfer test_fused_transfer.c LABELS quick)
convtune_add_test(cpu_parallel test_parallel.c LABELS quick)
convtune_add_test(cpu_safe test_safe.c)
convtune_add_test(cpu_signal test_signal.c)

# Sanitizers make frames much larger.
convtune_add_test(cpu_stack test_stack.c LABELS release ENVIRONMENT OMP_STACKSIZE=96K)

convtune_add_test(cpu_determinism test_determinism.c)
target_link_options(test_cpu_determinism PRIVATE LINKER:--wrap=ct_machine_cache_bytes
                                                 LINKER:--wrap=ct_machine_model)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  add_subdirectory(many_cores)
endif()
