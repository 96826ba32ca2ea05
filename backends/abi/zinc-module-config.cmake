# find_package(zinc-module) gives the target zinc::module, which is only headers, and
# ZINC_BACKENDS_DIR, the folder of this installation's own modules.
get_filename_component(_zinc_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(ZINC_BACKENDS_DIR "${_zinc_prefix}/lib/zinc/backends")
if(NOT TARGET zinc::module)
  add_library(zinc::module INTERFACE IMPORTED)
  set_target_properties(zinc::module PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_zinc_prefix}/include/zinc")
endif()
unset(_zinc_prefix)
