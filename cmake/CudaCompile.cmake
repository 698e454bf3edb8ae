# Build step: compiles SOURCE with NVCC to STEM.fatbin, and keeps ptxas's report.
# It goes by way of an object file because ccache does not cache nvcc --fatbin.
execute_process(COMMAND ${NVCC} -MD -MF ${STEM}.d -MT ${STEM}.fatbin -c ${SOURCE} -o ${STEM}.o
                OUTPUT_VARIABLE log ERROR_VARIABLE log RESULT_VARIABLE failed)
file(WRITE ${STEM}.ptxas.txt "${log}")
string(REGEX REPLACE "(ptxas info|    [0-9]+ bytes stack frame)[^\n]*\n" "" complaints "${log}")
if(complaints)
  message("${complaints}")
endif()
if(failed)
  message(FATAL_ERROR "nvcc failed on ${SOURCE}")
endif()
execute_process(COMMAND ${OBJCOPY} -O binary --only-section=.nv_fatbin ${STEM}.o ${STEM}.fatbin
                COMMAND_ERROR_IS_FATAL ANY)
