convtune_add_objects(convtune_cpu_safe safe.c view.c finish.c statistics.c)
convtune_add_isa_objects(convtune_cpu_safe_tile tile_f32.c tile_f64.c)
convtune_add_algorithms(ct_cpu_safe)
