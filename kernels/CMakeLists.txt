convtune_add_objects(convtune_registry registry.c)

# Sets CONVTUNE_HAS_CUDA, a cache variable that holds for this configuration.
include(${PROJECT_SOURCE_DIR}/cmake/Cuda.cmake)
if(CONVTUNE_HAS_CUDA)
  add_subdirectory(cuda)
  add_subdirectory(vendor/nvidia)
endif()
add_subdirectory(cpu)
add_subdirectory(vendor/openblas)
