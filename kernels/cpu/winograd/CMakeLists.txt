convtune_add_objects(convtune_cpu_winograd
  estimate.c fetch.c points.c run.c schedule.c search.c tasks.c tiling.c transform.c winograd.c)
convtune_add_isa_objects(convtune_cpu_winograd_vector copy.c lines.c multiply.c)
convtune_add_algorithms(ct_cpu_winograd)
