# Scratch memory is `void *`, as its words are f32 or f64. GNU C would step through it by bytes.
add_compile_options(-Wpointer-arith)

convtune_add_objects(convtune_cpu cost.c device.c fused_transfer.c machine.c parallel.c transfer.c)
convtune_add_device_kind(ct_cpu_kind)

include(${PROJECT_SOURCE_DIR}/cmake/CpuIsa.cmake)
add_subdirectory(vector)
add_subdirectory(staging)
add_subdirectory(safe)
add_subdirectory(dense)
add_subdirectory(winograd)
add_subdirectory(grouped)
add_subdirectory(signal)
