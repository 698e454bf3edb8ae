# The emulator's versions of the PTX wrappers: target_sources(convtune_emulator PRIVATE ...).
