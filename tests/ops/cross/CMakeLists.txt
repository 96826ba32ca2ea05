# conform_cpu alone, linked statically, for an architecture that has no library here but C's own.
cmake_minimum_required(VERSION 3.20)
project(zinc_cross LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_definitions(_GNU_SOURCE ZINC_VERSION="cross")
add_compile_options(-O2 -Wall -Wextra -Wshadow -Wvla -Werror)
find_package(Threads REQUIRED)

get_filename_component(root ../../.. ABSOLUTE)
add_library(zinc_abi INTERFACE)
target_include_directories(zinc_abi INTERFACE ${root}/backends/abi)
add_subdirectory(${root}/backends/platform platform)
add_subdirectory(${root}/backends/common common)
add_subdirectory(${root}/backends/cpu cpu)

file(GLOB suite CONFIGURE_DEPENDS ${root}/core/conform/*.c ${root}/core/quant/*.c)
add_executable(conform_cpu ../conform_cpu.c ../host.c ${suite})
target_include_directories(conform_cpu PRIVATE ${root}/core ${root}/core/include ${root}/tests
  ${root}/kernels/shared)
target_link_libraries(conform_cpu PRIVATE zinc_cpu zinc_platform m -static)
