# libconvtune, shared and static, from one set of objects that each folder adds its sources to.
find_package(OpenMP REQUIRED COMPONENTS C)
find_package(Threads REQUIRED)

set(CONVTUNE_GENERATED_DIR ${PROJECT_BINARY_DIR}/generated)

# What code inside the library, and a test that reaches inside it, compiles with.
add_library(convtune_internal INTERFACE)
target_include_directories(convtune_internal INTERFACE ${PROJECT_SOURCE_DIR}
                           ${PROJECT_SOURCE_DIR}/include ${CONVTUNE_GENERATED_DIR})
target_link_libraries(convtune_internal INTERFACE OpenMP::OpenMP_C Threads::Threads
                                                  ${CMAKE_DL_LIBS} m)

add_library(convtune SHARED)
add_library(convtune_static STATIC)
add_library(convtune::convtune ALIAS convtune)
add_library(convtune::convtune_static ALIAS convtune_static)
set_target_properties(convtune PROPERTIES VERSION ${PROJECT_VERSION}
                                          SOVERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(convtune_static PROPERTIES OUTPUT_NAME convtune)
target_link_options(convtune PRIVATE
                    LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map)
foreach(library convtune convtune_static)
  # Plain libraries, not imported targets: a project in C++ alone cannot find OpenMP for C.
  target_link_libraries(${library} PRIVATE ${OpenMP_C_LIBRARIES} ${CMAKE_THREAD_LIBS_INIT}
                                           ${CMAKE_DL_LIBS} m)
  target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()

# convtune_add_objects(TARGET SOURCE...): part of both libraries. TARGET takes further options.
function(convtune_add_objects target)
  add_library(${target} OBJECT ${ARGN})
  target_link_libraries(${target} PRIVATE convtune_internal)
  set_target_properties(${target} PROPERTIES C_VISIBILITY_PRESET hidden)
  target_sources(convtune PRIVATE $<TARGET_OBJECTS:${target}>)
  target_sources(convtune_static PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

# convtune_add_algorithms(SYMBOL...): puts each ct_algorithm on the list in kernels/registry.c.
function(convtune_add_algorithms)
  set_property(GLOBAL APPEND PROPERTY CONVTUNE_ALGORITHM ${ARGN})
endfunction()

# convtune_add_device_kind(SYMBOL): likewise for a ct_device_kind.
function(convtune_add_device_kind symbol)
  set_property(GLOBAL APPEND PROPERTY CONVTUNE_DEVICE_KIND ${symbol})
endfunction()

function(convtune_write_registry)
  foreach(list ALGORITHM DEVICE_KIND)
    get_property(symbols GLOBAL PROPERTY CONVTUNE_${list})
    list(TRANSFORM symbols REPLACE "(.+)" "CT_${list}(\\1)\n")
    string(JOIN "" text ${symbols})
    string(TOLOWER ${list}s.inc name)
    file(CONFIGURE OUTPUT ${CONVTUNE_GENERATED_DIR}/${name} CONTENT "${text}")
  endforeach()
endfunction()
