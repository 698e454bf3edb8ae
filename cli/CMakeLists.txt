# Options, tables and JSON, shared with convtune-bench. Its users link the library themselves.
add_library(convtune_cli_common STATIC json.c options.c output.c progress.c spelling.c table.c)
target_include_directories(convtune_cli_common PUBLIC ${PROJECT_SOURCE_DIR}
                                                      ${PROJECT_SOURCE_DIR}/include)
