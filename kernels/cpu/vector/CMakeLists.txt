convtune_add_isa_objects(convtune_tile tile.c)
