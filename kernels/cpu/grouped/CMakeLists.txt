convtune_add_objects(convtune_cpu_grouped algorithm.c band_walk.c box.c cost.c filter.c planar.c
                     planar_walk.c shape.c tile.c tiling.c window.c)
convtune_add_isa_objects(convtune_cpu_grouped_tile F64 planar_strip.c strip.c)
convtune_add_isa_objects(convtune_cpu_grouped_band band.c)
convtune_add_algorithms(ct_cpu_depthwise ct_cpu_grouped ct_cpu_planar)
