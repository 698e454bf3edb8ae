convtune_add_objects(convtune_cuda_tensor fusion.c mma.c output.c product.c run.c tensor_map.c
                     variants.c wgmma.c window.c)
convtune_add_cuda_module(convtune_cuda_tensor tensor_repack repack.cu MIN_ARCH 80)
convtune_add_cuda_module(convtune_cuda_tensor tensor_reduce reduce.cu MIN_ARCH 80)
convtune_add_cuda_module(convtune_cuda_tensor mma_half mma.cu MIN_ARCH 80)
convtune_add_cuda_module(convtune_cuda_tensor mma_tf32 mma.cu MIN_ARCH 80 DEFINES CT_MMA_TF32=1)
convtune_add_cuda_module(convtune_cuda_tensor wgmma wgmma.cu ONLY_ARCH 90a)
convtune_add_algorithms(ct_cuda_mma ct_cuda_wgmma)
