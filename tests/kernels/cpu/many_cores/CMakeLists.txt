# Sanitizers would only slow it down, as no kernel touches a tensor here.
convtune_add_test(cpu_many_cores test_many_cores.c counting.c LABELS release)
target_link_options(test_cpu_many_cores PRIVATE LINKER:--wrap=ct_parallel_for_workers
                    LINKER:--wrap=ct_machine_runs LINKER:--wrap=ct_machine_cache_bytes)
foreach(symbol ct_staging ct_dense_microkernels ct_band_kernels ct_strip_kernels ct_planar_kernels
               ct_winograd_multiply ct_winograd_to_points ct_winograd_from_points
               ct_guard_sum_channels ct_guard_judge_strip ct_guard_survey_stretch
               ct_guard_add_cells ct_signal_kernels ct_sheet_kernels)
  target_link_options(test_cpu_many_cores PRIVATE LINKER:--wrap=${symbol}_avx2
                                                  LINKER:--wrap=${symbol}_avx512)
endforeach()
