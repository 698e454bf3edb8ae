# Compiles CPU kernels once for each instruction set. kernels/cpu/vector/dispatch.h picks among them.

option(CONVTUNE_GENERIC_WIDE "Also build the AVX-512 tile shapes as portable code, to test them"
       ${CONVTUNE_TESTS})
if(CONVTUNE_GENERIC_WIDE)
  target_compile_definitions(convtune_internal INTERFACE CT_HAS_GENERIC_WIDE)
endif()

set(CONVTUNE_COMPACT_ISAS "" CACHE STRING
    "For development: instruction sets whose kernels are not unrolled, and so compile sooner")
set(CONVTUNE_SKIP_ISA "" CACHE STRING "For development: avx2 or avx512, which is then left out")
if(CONVTUNE_SKIP_ISA MATCHES "^(avx2|avx512)$")
  string(TOUPPER ${CONVTUNE_SKIP_ISA} upper)
  target_compile_definitions(convtune_internal INTERFACE CT_WITHOUT_${upper})
elseif(CONVTUNE_SKIP_ISA)
  message(FATAL_ERROR "CONVTUNE_SKIP_ISA is ${CONVTUNE_SKIP_ISA}, but must be avx2, avx512 or empty")
endif()

# convtune_for_each_isa(CREATE NAME [F64] SOURCE...): calls the function CREATE(NAME_isa SOURCE...)
# for each instruction set, and gives the target that it made that set's options. With F64 it also
# makes NAME_isa_f64, whose vectors hold f64.
function(convtune_for_each_isa create name)
  cmake_parse_arguments(PARSE_ARGV 2 arg F64 "" "")
  set(isas generic)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
    list(APPEND isas avx2 avx512)
    list(REMOVE_ITEM isas "${CONVTUNE_SKIP_ISA}")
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
  foreach(isa IN LISTS CONVTUNE_COMPACT_ISAS)
    list(APPEND options_${isa} -O1 -DCT_COMPACT=)
  endforeach()
  foreach(isa IN LISTS isas)
    string(TOUPPER ${isa} upper)
    set(targets ${isa})
    if(arg_F64 AND NOT isa STREQUAL generic_wide)
      list(APPEND targets ${isa}_f64)
    endif()
    foreach(target IN LISTS targets)
      cmake_language(CALL ${create} ${name}_${target} ${arg_UNPARSED_ARGUMENTS})
      target_compile_definitions(${name}_${target} PRIVATE CT_TARGET=${target} CT_TARGET_${upper}
                                 $<$<STREQUAL:${target},${isa}_f64>:CT_F64>)
      target_compile_options(${name}_${target} PRIVATE ${options_${isa}})
    endforeach()
  endforeach()
endfunction()

# convtune_add_isa_objects(NAME [F64] SOURCE...): convtune_add_objects for each instruction set.
function(convtune_add_isa_objects name)
  convtune_for_each_isa(convtune_add_objects ${name} ${ARGN})
endfunction()
