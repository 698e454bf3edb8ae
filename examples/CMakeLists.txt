add_executable(first_convolution first_convolution.c)
target_link_libraries(first_convolution PRIVATE convtune::convtune)
set_target_properties(first_convolution PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                   ${PROJECT_BINARY_DIR}/examples)
