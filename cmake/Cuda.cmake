# Finds nvcc, and compiles .cu files to fat binaries that are embedded in the library.
# Sets the cache variable CONVTUNE_HAS_CUDA. Nothing of the toolkit is linked.
set(CONVTUNE_HAS_CUDA OFF CACHE INTERNAL "")
# Why CUDA was left out though it was wanted. The Python package tells its user.
set(CONVTUNE_CUDA_LEFT_OUT "" CACHE INTERNAL "")
if(NOT CONVTUNE_CUDA)
  return()
endif()
find_program(CONVTUNE_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
             PATH_SUFFIXES bin)
if(NOT CONVTUNE_NVCC)
  set(CONVTUNE_CUDA_LEFT_OUT "nvcc was not found" CACHE INTERNAL "")
  message(STATUS "CUDA: left out, as ${CONVTUNE_CUDA_LEFT_OUT} (set CONVTUNE_NVCC)")
  return()
endif()

execute_process(COMMAND ${CONVTUNE_NVCC} --version OUTPUT_VARIABLE banner)
string(REGEX MATCH "release ([0-9]+\\.[0-9]+)" banner "${banner}")
set(CONVTUNE_CUDA_VERSION "${CMAKE_MATCH_1}" CACHE INTERNAL "")
if(CONVTUNE_CUDA_VERSION VERSION_LESS 12.0)
  set(CONVTUNE_CUDA_LEFT_OUT "${CONVTUNE_NVCC} was older than CUDA 12" CACHE INTERNAL "")
  message(STATUS "CUDA: left out, as ${CONVTUNE_CUDA_LEFT_OUT}")
  return()
endif()

# Most often the host's compiler is too new for it. That should not cost the CPU build.
if(NOT CONVTUNE_WORKING_NVCC STREQUAL CONVTUNE_NVCC)
  execute_process(COMMAND ${CONVTUNE_NVCC} -E -x cu /dev/null OUTPUT_QUIET ERROR_VARIABLE complaint
                  RESULT_VARIABLE failed)
  if(failed)
    string(REGEX MATCH "[^\n]*" first_line "${complaint}")
    set(CONVTUNE_CUDA_LEFT_OUT "${CONVTUNE_NVCC} failed (${first_line})" CACHE INTERNAL "")
    message(WARNING "CUDA is left out, as ${CONVTUNE_NVCC} does not work. NVCC_CCBIN in the "
                    "environment gives it another host compiler. It said:\n${complaint}")
    return()
  endif()
  set(CONVTUNE_WORKING_NVCC ${CONVTUNE_NVCC} CACHE INTERNAL "")
endif()

# nvcc may be a link or a script, so ask it where its headers are.
execute_process(COMMAND ${CONVTUNE_NVCC} --dryrun -E -x cu /dev/null ERROR_VARIABLE steps)
string(REGEX MATCH "INCLUDES= *\"-I([^\"]+)\"" steps "${steps}")
get_filename_component(nvcc_folder ${CONVTUNE_NVCC} DIRECTORY)
find_path(CONVTUNE_CUDA_INCLUDE_DIR cuda.h HINTS "${CMAKE_MATCH_1}" ${nvcc_folder}/../include
          REQUIRED)
set(CONVTUNE_HAS_CUDA ON CACHE INTERNAL "")

# Code for sm_X0 also runs on sm_XY. sm_110 exists only beside Arm processors.
set(wanted 60 70 75 80 86 90 100 120)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64")
  list(APPEND wanted 110)
endif()
execute_process(COMMAND ${CONVTUNE_NVCC} --list-gpu-code OUTPUT_VARIABLE known)
string(REGEX MATCHALL "[0-9]+" known "${known}")
set(default "")
foreach(architecture ${wanted})
  if(architecture IN_LIST known)
    list(APPEND default ${architecture})
  endif()
endforeach()
set(CONVTUNE_CUDA_ARCHITECTURES "${default}" CACHE STRING "GPUs to compile for, such as 80;90")
set(CONVTUNE_CUDA_SKIP_NVCC "" CACHE STRING
    "For development: modules that match this regular expression run only under the emulator")
set(CONVTUNE_CUDA_BORROW "" CACHE PATH
    "For development: a finished build for the same GPUs, whose kernels and emulator this one uses")
foreach(architecture ${CONVTUNE_CUDA_ARCHITECTURES})
  if(NOT architecture IN_LIST known)
    message(FATAL_ERROR "CONVTUNE_CUDA_ARCHITECTURES names ${architecture}, but CUDA "
                        "${CONVTUNE_CUDA_VERSION} knows only ${known}")
  endif()
endforeach()
if(NOT CONVTUNE_CUDA_ARCHITECTURES)
  message(FATAL_ERROR "CONVTUNE_CUDA_ARCHITECTURES is empty; CONVTUNE_CUDA=OFF leaves CUDA out")
endif()
message(STATUS "CUDA: ${CONVTUNE_CUDA_VERSION}, for ${CONVTUNE_CUDA_ARCHITECTURES}")

# What code that includes kernels/cuda/device.h compiles with.
add_library(convtune_cuda_headers INTERFACE)
target_include_directories(convtune_cuda_headers SYSTEM INTERFACE ${CONVTUNE_CUDA_INCLUDE_DIR})

# Holds NAME.fatbin and NAME.ptxas.txt, the output of ptxas -v, for each module.
set(CONVTUNE_CUDA_MODULE_DIR ${PROJECT_BINARY_DIR}/cuda CACHE INTERNAL "")
file(MAKE_DIRECTORY ${CONVTUNE_CUDA_MODULE_DIR})

# Sets `machine_code` (architectures), `ptx` (one architecture, or 0) and `gencode` (nvcc's flags).
# All from sm_80 on share one PTX, which halves the build and is what the emulator tests.
function(convtune_cuda_targets minimum only)
  set(machine_code "")
  set(gencode "")
  set(ptx 0)
  set(architectures ${CONVTUNE_CUDA_ARCHITECTURES})
  list(SORT architectures COMPARE NATURAL)
  foreach(architecture ${architectures})
    if(only STREQUAL "${architecture}a")
      list(APPEND machine_code ${architecture})
      list(APPEND gencode -gencode=arch=compute_${only},code=sm_${only})
    elseif(NOT only AND architecture GREATER_EQUAL minimum)
      set(ptx ${architecture})
      if(architecture GREATER 80)
        set(ptx 80)
      endif()
      if(minimum GREATER ptx)
        set(ptx ${minimum})
      endif()
      list(APPEND machine_code ${architecture})
      list(APPEND gencode -gencode=arch=compute_${ptx},code=sm_${architecture})
    endif()
  endforeach()
  if(ptx)
    list(APPEND gencode -gencode=arch=compute_${ptx},code=compute_${ptx})
  endif()
  foreach(result machine_code ptx gencode)
    set(${result} "${${result}}" PARENT_SCOPE)
  endforeach()
endfunction()

function(convtune_cuda_compile stem source)
  set(flags -std=c++17 -O3 -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include -Xptxas=-v
            -Xfatbin=-compress-all -Wno-deprecated-gpu-targets ${ARGN})
  if(CONVTUNE_WERROR)
    list(APPEND flags -Werror=all-warnings)
  endif()
  set(launcher ${CMAKE_CUDA_COMPILER_LAUNCHER})
  if(NOT launcher)
    set(launcher ${CMAKE_C_COMPILER_LAUNCHER})
  endif()
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/CudaCompile.cmake)
  file(RELATIVE_PATH shown ${PROJECT_SOURCE_DIR} ${source})
  add_custom_command(
    OUTPUT ${stem}.fatbin
    BYPRODUCTS ${stem}.ptxas.txt
    COMMAND ${CMAKE_COMMAND} "-DLAUNCHER=${launcher}" "-DNVCC=${CONVTUNE_NVCC};${flags}"
            -DSOURCE=${source} -DSTEM=${stem} -DOBJCOPY=${CMAKE_OBJCOPY} -P ${script}
    DEPENDS ${source} ${script}
    DEPFILE ${stem}.d
    COMMENT "Building CUDA module ${shown}"
    VERBATIM)
endfunction()

# convtune_add_cuda_module(TARGET NAME SOURCE [MIN_ARCH 80 | ONLY_ARCH 90a | EMULATOR_ONLY]
#                          [DEFINES name=value...])
# Defines `const ct_cuda_module ct_cuda_module_NAME` in TARGET, which this folder must have made,
# lets TARGET include kernels/cuda/device.h, and compiles the same source into the emulator.
function(convtune_add_cuda_module target name source)
  cmake_parse_arguments(PARSE_ARGV 3 arg "EMULATOR_ONLY" "MIN_ARCH;ONLY_ARCH" "DEFINES")
  if(NOT arg_MIN_ARCH)
    set(arg_MIN_ARCH 0)
  endif()
  # CMake would not run nvcc for another folder's target, which CONVTUNE_CUDA_SKIP_NVCC hides.
  get_target_property(folder ${target} SOURCE_DIR)
  if(NOT folder STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    message(FATAL_ERROR "The CUDA module ${name} needs a target of its own folder, not ${target}")
  endif()
  get_filename_component(source ${source} ABSOLUTE)
  set(stem ${CONVTUNE_CUDA_MODULE_DIR}/${name})
  convtune_cuda_targets(${arg_MIN_ARCH} "${arg_ONLY_ARCH}")
  if(NOT machine_code OR arg_EMULATOR_ONLY
     OR (CONVTUNE_CUDA_SKIP_NVCC AND name MATCHES "${CONVTUNE_CUDA_SKIP_NVCC}"))
    set(image ${stem}.placeholder)
    file(CONFIGURE OUTPUT ${image} CONTENT "not compiled by nvcc")
  elseif(CONVTUNE_CUDA_BORROW)
    set(image ${CONVTUNE_CUDA_BORROW}/cuda/${name}.fatbin)
  else()
    set(image ${stem}.fatbin)
    list(TRANSFORM arg_DEFINES PREPEND -D OUTPUT_VARIABLE defines)
    convtune_cuda_compile(${stem} ${source} ${gencode} ${defines})
  endif()

  string(JOIN ", " machine_code ${machine_code} 0)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/cuda_module.c.in ${stem}.c @ONLY)
  target_sources(${target} PRIVATE ${stem}.c ${image})
  set_source_files_properties(${stem}.c PROPERTIES OBJECT_DEPENDS ${image})
  target_link_libraries(${target} PRIVATE convtune_cuda_headers)

  list(TRANSFORM arg_DEFINES REPLACE "^([^=]+)=?(.*)$" "#define \\1 \\2\n")
  file(RELATIVE_PATH included ${PROJECT_SOURCE_DIR} ${source})
  string(JOIN "" text ${arg_DEFINES} "#include \"${included}\"\n")
  file(CONFIGURE OUTPUT ${stem}.emulated.cpp CONTENT "${text}")
  set_property(GLOBAL APPEND PROPERTY CONVTUNE_EMULATED_SOURCES ${stem}.emulated.cpp)
endfunction()
