# Options, tables and JSON, shared with convtune-bench. Its users link the library themselves.
add_library(convtune_cli_common STATIC json.c options.c output.c progress.c spelling.c table.c
                                       $<TARGET_OBJECTS:convtune_io>)
target_link_libraries(convtune_cli_common PUBLIC m)
target_include_directories(convtune_cli_common PUBLIC ${PROJECT_SOURCE_DIR}
                                                      ${PROJECT_SOURCE_DIR}/include)

add_library(convtune_cli_importers STATIC import/benchdnn.c import/benchdnn_shape.c import/hlo.c
            import/import.c import/logged_conv.c import/miopen.c import/onednn_verbose.c
            import/pytorch_dump.c import/xla.c)
target_link_libraries(convtune_cli_importers PUBLIC convtune_cli_common)

# The style sheet as a C string. The Python package installs the file itself.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/report.css)
file(READ report/report.css style)
string(REPLACE "\n" "\\n\"\n\"" style "${style}")
file(CONFIGURE OUTPUT ${CONVTUNE_GENERATED_DIR}/report_css.inc CONTENT "\"@style@\"\n" @ONLY)

# Objects, so that the tests can link the same command to a library with planted faults.
add_library(convtune_cli_objects OBJECT
  cache.c check.c doctor.c explain.c import.c interrupt.c main.c rows.c tune.c workloads.c
  report/budget.c report/html.c report/page.c report/report.c
  worker/link.c worker/process.c worker/supervisor.c worker/worker.c)
target_link_libraries(convtune_cli_objects PUBLIC convtune_cli_importers convtune_cli_common m)
target_include_directories(convtune_cli_objects PRIVATE ${CONVTUNE_GENERATED_DIR})

add_executable(convtune_cli)
target_link_libraries(convtune_cli PRIVATE convtune_cli_objects convtune)
set_target_properties(convtune_cli PROPERTIES OUTPUT_NAME convtune)
