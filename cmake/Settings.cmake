# Language level, warnings, sanitizers and output folders for every target of the project.
include(GNUInstallDirs)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wvla
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
# Messages are cut to fit their buffers on purpose.
add_compile_options($<$<COMPILE_LANG_AND_ID:C,GNU>:-Wno-format-truncation>
                    $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-format-truncation>)
if(CONVTUNE_WERROR)
  add_compile_options(-Werror)
endif()
if(CONVTUNE_SANITIZE)
  add_compile_options(-fsanitize=${CONVTUNE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  # Kernels then leave inlining and unrolling to the compiler, or they take minutes to build.
  add_compile_definitions(CT_SANITIZED)
  add_link_options(-fsanitize=${CONVTUNE_SANITIZE})
endif()
