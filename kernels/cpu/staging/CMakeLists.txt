convtune_add_objects(convtune_cpu_staging fused_boxes.c fusion.c partial_sums.c prefetch.c walk.c
                     word.c)
convtune_add_isa_objects(convtune_cpu_staging_vector F64 load.c sheets.c store.c sums.c weave.c)
