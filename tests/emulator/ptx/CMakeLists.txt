target_sources(convtune_emulator PRIVATE cp_async.cpp mbarrier.cpp mma.cpp multiply.cpp
               tensor_map.cpp tma.cpp waits.cpp wgmma.cpp)

# Built with the emulator, as scripts/gpu-check runs it on both that and a GPU.
add_executable(convtune-conformance ${on_request} conformance/main.c)
target_link_libraries(convtune-conformance PRIVATE convtune_static convtune_internal)
convtune_add_cuda_module(convtune-conformance conformance_80 conformance/sm_80.cu MIN_ARCH 80)
convtune_add_cuda_module(convtune-conformance conformance_90 conformance/sm_90.cu ONLY_ARCH 90a)
