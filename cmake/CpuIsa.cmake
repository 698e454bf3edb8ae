# Compiles CPU kernels once for each instruction set. kernels/cpu/vector/dispatch.h picks among them.

option(CONVTUNE_GENERIC_WIDE "Also build the AVX-512 tile shapes as portable code, to test them"
       ${CONVTUNE_TESTS})
if(CONVTUNE_GENERIC_WIDE)
  target_compile_definitions(convtune_internal INTERFACE CT_HAS_GENERIC_WIDE)
endif()

# convtune_for_each_isa(CREATE NAME SOURCE...): calls the function CREATE(NAME_isa SOURCE...) for
# each instruction set, and gives the target that it made that set's options.
function(convtune_for_each_isa create name)
  set(isas generic)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
    list(APPEND isas avx2 avx512)
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    list(APPEND isas neon)
  endif()
  if(CONVTUNE_GENERIC_WIDE)
    list(APPEND isas generic_wide)
  endif()

  set(options_avx2 -mavx2 -mfma -mf16c)
  set(options_avx512 ${options_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  # Its speed is of no interest, and its vectors never cross a library boundary.
  set(options_generic_wide -O1 -Wno-psabi)
  foreach(isa IN LISTS isas)
    string(TOUPPER ${isa} upper)
    cmake_language(CALL ${create} ${name}_${isa} ${ARGN})
    target_compile_definitions(${name}_${isa} PRIVATE CT_TARGET=${isa} CT_TARGET_${upper})
    target_compile_options(${name}_${isa} PRIVATE ${options_${isa}})
  endforeach()
endfunction()

# convtune_add_isa_objects(NAME SOURCE...): as convtune_add_objects, once for each instruction set.
function(convtune_add_isa_objects name)
  convtune_for_each_isa(convtune_add_objects ${name} ${ARGN})
endfunction()
