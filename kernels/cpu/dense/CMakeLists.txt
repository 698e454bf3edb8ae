convtune_add_isa_objects(convtune_dense F64 microkernels.c stream_tiles.c)
convtune_add_objects(convtune_dense classes.c col2im.c cost.c fusing.c igemm.c igemm_run.c
                     levelling.c product.c reduce.c reduce_run.c small.c stage.c streams.c
                     tiling.c variants.c view.c)
convtune_add_algorithms(ct_cpu_col2im ct_cpu_igemm ct_cpu_reduce ct_cpu_small)
