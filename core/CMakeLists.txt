convtune_add_objects(convtune_core
  algorithm.c aliasing.c cgroup.c description.c device.c error.c fields.c free_memory.c fusion.c
  host.c names.c overlap.c parse.c print.c problem.c reference.c reference_norm.c stop.c text.c
  transfer.c units.c validate.c nvtx.c)

# Sanitized tests would otherwise spend most of their time in it.
if(CONVTUNE_SANITIZE)
  set_source_files_properties(reference.c PROPERTIES COMPILE_OPTIONS -O2)
endif()
