include(${PROJECT_SOURCE_DIR}/cmake/CpuIsa.cmake)
convtune_add_isa_objects(convtune_tile tile.c)
