if(NOT TARGET convtune_tile_generic)
  add_subdirectory(../vector vector)
endif()
