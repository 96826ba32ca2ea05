add_subdirectory(abi)

if(NOT CMOCKA_FOUND)
  message(STATUS "cmocka was not found, so the tests are not built")
  return()
endif()

# Each unit/test_*.c is one cmocka program that may use the core's private headers.
file(GLOB units CONFIGURE_DEPENDS unit/test_*.c)
foreach(source IN LISTS units)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/core .)
  target_link_libraries(${name} PRIVATE zinc_core PkgConfig::CMOCKA PkgConfig::JANSSON m)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
add_subdirectory(ops)
add_subdirectory(sched)
add_subdirectory(cuda)
