# A stand-in for the Vulkan loader. It is for tests, and is never installed.
if(NOT TARGET zinc_vk)
  return()
endif()
add_library(disguised_vulkan MODULE disguise.c)
set_target_properties(disguised_vulkan PROPERTIES OUTPUT_NAME vulkan SUFFIX .so.1 NO_SONAME ON
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/disguise C_VISIBILITY_PRESET default)
target_include_directories(disguised_vulkan SYSTEM PRIVATE
  $<TARGET_PROPERTY:zinc_vk,INTERFACE_SYSTEM_INCLUDE_DIRECTORIES>)
target_link_libraries(disguised_vulkan PRIVATE ${CMAKE_DL_LIBS})
