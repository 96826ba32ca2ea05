file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
# A test links these too.
list(FILTER sources EXCLUDE REGEX "/(check_drivers|findings)\\.c$")
add_library(zinc_driver_hints STATIC commands/check_drivers.c commands/findings.c)
target_include_directories(zinc_driver_hints PUBLIC .)
target_link_libraries(zinc_driver_hints PUBLIC zinc_core PkgConfig::JANSSON)

add_executable(zinc ${sources})
set_target_properties(zinc PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(zinc PRIVATE zinc_driver_hints zinc_server zinc_catalog zinc_core PkgConfig::EDIT PkgConfig::JANSSON m)

# For --version. Git's log of HEAD changes with every commit, which reruns this.
execute_process(COMMAND git rev-parse --git-path logs/HEAD --short=12 HEAD
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} RESULT_VARIABLE git_failed
  OUTPUT_VARIABLE git_lines OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
set(commit unknown)
if(NOT git_failed)
  string(REPLACE "\n" ";" git_lines "${git_lines}")
  list(POP_FRONT git_lines head_log commit)
  get_filename_component(head_log ${head_log} ABSOLUTE BASE_DIR ${PROJECT_SOURCE_DIR})
  if(EXISTS ${head_log})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${head_log})
  endif()
endif()
string(TOLOWER "${CMAKE_SYSTEM_PROCESSOR}-${CMAKE_SYSTEM_NAME}" target)
set_property(SOURCE commands/version.c PROPERTY COMPILE_DEFINITIONS
  ZINC_COMMIT="${commit}" ZINC_TARGET="${target}" ZINC_OPTIMIZE="${CMAKE_BUILD_TYPE}")

install(TARGETS zinc RUNTIME DESTINATION bin)
