add_subdirectory(safe)
add_subdirectory(dense)
add_subdirectory(winograd)
add_subdirectory(grouped)
