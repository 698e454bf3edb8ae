add_subdirectory(tensor)
add_subdirectory(grouped)
