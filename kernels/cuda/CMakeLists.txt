convtune_add_objects(convtune_cuda accuracy.c describe.c device.c driver.c fusion.c launch.c open.c
                     rates.c resources.c timer.c safe/safe.c simt/product.c simt/simt.c)
convtune_add_device_kind(ct_cuda_kind)

convtune_add_cuda_module(convtune_cuda safe safe/safe.cu)
convtune_add_cuda_module(convtune_cuda simt simt/simt.cu)
convtune_add_cuda_module(convtune_cuda merge merge.cu)
convtune_add_algorithms(ct_cuda_safe ct_cuda_simt)

add_subdirectory(tensor)
add_subdirectory(sliding)
add_subdirectory(probe)
add_subdirectory(transfer)
