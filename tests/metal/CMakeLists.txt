# The Metal module, linked to use a stand-in for Metal. Neither is ever installed.
if(APPLE OR NOT TARGET zinc_metal_driver OR NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  return()
endif()

set(emulator ${PROJECT_SOURCE_DIR}/tests/emulator)
add_library(metal_stand_in MODULE
  stand_in/device.c stand_in/kernels.c stand_in/queue.c stand_in/residency.c stand_in/runtime.c
  ${emulator}/threads.c)
set_target_properties(metal_stand_in PROPERTIES C_VISIBILITY_PRESET default)
target_include_directories(metal_stand_in PRIVATE ${emulator})
target_compile_definitions(metal_stand_in PRIVATE
  COMPILER="${CMAKE_CURRENT_SOURCE_DIR}/stand_in/compile_msl.py")
target_link_options(metal_stand_in PRIVATE LINKER:-Bsymbolic)
target_link_libraries(metal_stand_in PRIVATE ${CMAKE_DL_LIBS})

add_library(zinc_metal MODULE stand_in/framework.c)
set_target_properties(zinc_metal PROPERTIES LIBRARY_OUTPUT_DIRECTORY modules)
target_compile_definitions(zinc_metal PRIVATE STAND_IN="$<TARGET_FILE:metal_stand_in>")
target_link_libraries(zinc_metal PRIVATE zinc_metal_driver)
add_dependencies(zinc_metal metal_stand_in)
