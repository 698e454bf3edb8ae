# What a release promises. Each v*/ folder is frozen: a later release adds its own beside it.
foreach(release v0.1 v0.2)
  string(REPLACE . _ name ${release})
  add_executable(program_${name} ${release}/program.c) # finds the header beside it first
  target_link_libraries(program_${name} PRIVATE convtune)
  set_target_properties(program_${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                   ${PROJECT_BINARY_DIR}/tests/bin)
  add_test(NAME program_${name} COMMAND program_${name} ${CMAKE_CURRENT_BINARY_DIR}/cache_${name})
  convtune_add_test(stored_${name} test_stored.c LABELS quick)
  target_compile_definitions(test_stored_${name} PRIVATE
                             RELEASE="${CMAKE_CURRENT_SOURCE_DIR}/${release}")
endforeach()

add_executable(forking_host forking_host.c)
target_include_directories(forking_host PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(forking_host PRIVATE OpenMP::OpenMP_C ${CMAKE_DL_LIBS})
set_target_properties(forking_host PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                              ${PROJECT_BINARY_DIR}/tests/bin)
add_test(NAME forking_host COMMAND forking_host $<TARGET_FILE:convtune>)
set_tests_properties(forking_host PROPERTIES LABELS release)

find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
set(tested TESTED_BUILD=${PROJECT_BINARY_DIR} TESTED_LIBRARY=$<TARGET_FILE:convtune>
           TESTED_COMMAND=$<TARGET_FILE:convtune_cli> CMAKE=${CMAKE_COMMAND}
           COMPILER=${CMAKE_C_COMPILER})
foreach(name install layering limits manual)
  add_test(NAME ${name} COMMAND Python3::Interpreter -B -m unittest test_${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES LABELS release TIMEOUT 900 ENVIRONMENT "${tested}")
endforeach()
