# Whatever links the emulator gets it when the library opens libcuda.so.1.
add_library(convtune_test_gpu STATIC gpu.c)
target_link_libraries(convtune_test_gpu PUBLIC convtune_test_support convtune_emulator)

convtune_add_test(cuda_emulator test_emulator.c LABELS quick)
convtune_add_cuda_module(test_cuda_emulator planted planted.cu)
convtune_add_test(cuda_device test_device.c LABELS quick)
convtune_add_test(cuda_scenarios test_scenarios.c LABELS quick)
convtune_add_test(cuda_kernels test_kernels.c)
convtune_add_test(cuda_probe test_probe.c)
convtune_add_test(cuda_timer test_timer.c LABELS quick)
convtune_add_test(cuda_blame test_blame.c LABELS quick)
convtune_add_test(cuda_contract test_contract.c)
convtune_add_test(cuda_slices test_slices.c)
convtune_add_test(cuda_fusion test_fusion.c)
foreach(name emulator device scenarios kernels probe timer blame contract slices fusion)
  target_link_libraries(test_cuda_${name} PRIVATE convtune_test_gpu)
endforeach()

add_subdirectory(cutlass)

find_file(CONVTUNE_CUDA_STUB libcuda.so NO_DEFAULT_PATH
          PATHS ${CONVTUNE_CUDA_INCLUDE_DIR}/.. PATH_SUFFIXES lib/stubs lib64/stubs)
if(CONVTUNE_CUDA_STUB)
  target_compile_definitions(test_cuda_device PRIVATE CUDA_STUB="${CONVTUNE_CUDA_STUB}")
endif()

add_test(NAME cuda_commands COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/test_commands.sh
                                    ${PROJECT_BINARY_DIR} ${CONVTUNE_CUDA_STUB})
set_tests_properties(cuda_commands PROPERTIES LABELS release)

# A kernel with a stack frame can run out of memory as it is launched.
foreach(module safe simt fused_transfer merge)
  add_test(NAME cuda_${module}_has_no_stack
           COMMAND ${CMAKE_COMMAND} -E cat ${CONVTUNE_CUDA_MODULE_DIR}/${module}.ptxas.txt)
  set_tests_properties(cuda_${module}_has_no_stack PROPERTIES LABELS "quick;release"
                       PASS_REGULAR_EXPRESSION " 0 bytes stack frame"
                       FAIL_REGULAR_EXPRESSION " [1-9][0-9]* bytes (stack frame|spill)")
endforeach()
