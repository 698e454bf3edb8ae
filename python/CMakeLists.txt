# The wheel's compiled files: the extension, the library and the command. They make the package's
# folder an installation prefix, with bin, include and lib.
#
# Configured on its own, with CONVTUNE_PREBUILT naming a finished build, this folder takes the
# library and the command from there.
cmake_minimum_required(VERSION 3.22)
set(root ${CMAKE_CURRENT_SOURCE_DIR}/..)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(convtune_python LANGUAGES C)
  include(${root}/cmake/Settings.cmake)
  set(library ${CONVTUNE_PREBUILT}/lib/libconvtune.so)
  file(READ_SYMLINK ${library} soname)
  file(REAL_PATH ${library} library_file)
  install(PROGRAMS ${CONVTUNE_PREBUILT}/bin/convtune DESTINATION convtune/bin)
else()
  set(library convtune)
  set(soname libconvtune.so.${PROJECT_VERSION_MAJOR})
  set(library_file $<TARGET_FILE:convtune>)
  set_target_properties(convtune_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS convtune_cli RUNTIME DESTINATION convtune/bin)
endif()

# A wheel holds no links, so the library goes in under the name that the loader asks for.
install(PROGRAMS ${library_file} DESTINATION convtune/lib RENAME ${soname})
# In place of the link that -lconvtune follows, a linker script names that file.
file(CONFIGURE OUTPUT libconvtune.so CONTENT "INPUT(${soname})\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/libconvtune.so DESTINATION convtune/lib)
install(FILES ${root}/include/convtune.h DESTINATION convtune/include)

include(CMakePackageConfigHelpers)
configure_file(convtune-config.cmake.in convtune-config.cmake @ONLY)
write_basic_package_version_file(convtune-config-version.cmake VERSION ${SKBUILD_PROJECT_VERSION}
                                 COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/convtune-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/convtune-config-version.cmake
        DESTINATION convtune/lib/cmake/convtune)

# The runtime keeps the name that PyTorch's has, so the loader gives both libraries whichever copy
# it met first. It has a folder of its own, which a C program's run path does not name.
set(CONVTUNE_BUNDLE_OPENMP_FROM "" CACHE PATH "A conda prefix whose libgomp goes into the wheel")
if(CONVTUNE_BUNDLE_OPENMP_FROM)
  file(REAL_PATH ${CONVTUNE_BUNDLE_OPENMP_FROM}/lib/libgomp.so openmp)
  install(PROGRAMS ${openmp} DESTINATION convtune/lib/openmp RENAME libgomp.so.1)
  install(FILES ${CONVTUNE_BUNDLE_OPENMP_FROM}/share/licenses/gcc-libs/RUNTIME.LIBRARY.EXCEPTION
          DESTINATION convtune/lib/openmp)
  set_target_properties(convtune PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                        INSTALL_RPATH "$ORIGIN/openmp")
  target_link_options(convtune_cli PRIVATE LINKER:-rpath-link,${CONVTUNE_BUNDLE_OPENMP_FROM}/lib)
endif()

# pip hides a build's output, so convtune/_install.py reads this to the user.
if(CONVTUNE_CUDA_LEFT_OUT)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/cuda-left-out.txt "${CONVTUNE_CUDA_LEFT_OUT}\n")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/cuda-left-out.txt DESTINATION convtune)
endif()
install(FILES ${root}/cli/report/report.css DESTINATION convtune)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)
add_library(convtune_python MODULE native/arrays.c native/caller.c native/messages.c native/module.c
                                   native/notices.c native/planning.c native/request.c
                                   native/sites.c native/xla.c native/xla_choice.c
                                   native/xla_host_memory.c)
target_sources(convtune_python PRIVATE native/torch_abi.c native/torch_kernels.c
                                       native/torch_operators.c native/torch_signature.c
                                       native/torch_stack.c)
# PyTorch's C++ exceptions pass through these kernels, which must then give up the GIL.
set_source_files_properties(native/torch_kernels.c PROPERTIES COMPILE_OPTIONS -fexceptions)
target_link_libraries(convtune_python PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(convtune_python PRIVATE Py_LIMITED_API=0x030A0000)
target_include_directories(convtune_python PRIVATE ${root} ${root}/include)
target_link_libraries(convtune_python PRIVATE ${library} Python::Module Threads::Threads m)
set_target_properties(convtune_python PROPERTIES PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so
                      C_VISIBILITY_PRESET hidden INSTALL_RPATH "$ORIGIN/lib")
install(TARGETS convtune_python LIBRARY DESTINATION convtune)
