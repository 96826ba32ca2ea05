# Keeps the parts apart: a backend includes nothing from core/, and a frontend or the catalog sees
# other parts only through their include/ folders. Include paths decide that, so the build checks
# each target's path, and that no source climbs out of it. Inside core/, a folder includes only those
# that core/layers.cmake allows. Included, this file adds the check; run with -P, it is the check.

if(NOT CMAKE_SCRIPT_MODE_FILE)
  function(zinc_list_include_paths directory out)
    get_directory_property(targets DIRECTORY ${directory} BUILDSYSTEM_TARGETS)
    get_directory_property(children DIRECTORY ${directory} SUBDIRECTORIES)
    foreach(target IN LISTS targets)
      string(APPEND ${out} "check_path(${target} \"${directory}\"
        \"$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>\")\n")
    endforeach()
    foreach(child IN LISTS children)
      zinc_list_include_paths(${child} ${out})
    endforeach()
    set(${out} "${${out}}" PARENT_SCOPE)
  endfunction()

  zinc_list_include_paths(${PROJECT_SOURCE_DIR} include_paths)
  set(paths ${PROJECT_BINARY_DIR}/include_paths.cmake)
  file(GENERATE OUTPUT ${paths} CONTENT "${include_paths}")
  add_custom_target(boundaries
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DPATHS=${paths} -P ${CMAKE_CURRENT_LIST_FILE}
    COMMENT "Checking what each part includes" VERBATIM)
  add_dependencies(zinc boundaries)
  return()
endif()

cmake_policy(VERSION 3.21)

function(check_path target directory folders)
  file(RELATIVE_PATH own "${ROOT}" "${directory}")
  foreach(folder IN LISTS folders)
    file(RELATIVE_PATH seen "${ROOT}" "${folder}/")
    string(FIND "${seen}/" "${own}/" at)
    if(own MATCHES "^backends/" AND seen MATCHES "^(core(/|$)|$)")
      message(SEND_ERROR "${target} can include ${folder}; a backend gets the core only through zn_host")
    elseif(own MATCHES "^(frontends/|catalog)" AND NOT at EQUAL 0
           AND seen MATCHES "^((core|catalog|backends|kernels|frontends)(/|$)|$)"
           AND NOT seen MATCHES "^(core/include|catalog/include|frontends/[^/]+/include|backends/(abi|platform))/?$")
      message(SEND_ERROR "${target} can include ${folder}; a frontend or the catalog gets only public include folders")
    endif()
  endforeach()
endfunction()
include(${PATHS})

foreach(part backends kernels frontends catalog core)
  file(GLOB_RECURSE sources ${ROOT}/${part}/*.[chm] ${ROOT}/${part}/*.cu ${ROOT}/${part}/*.cuh)
  foreach(source IN LISTS sources)
    file(STRINGS ${source} climbs REGEX "^ *# *include *[\"<](/|[^\">]*\\.\\./)")
    if(climbs)
      message(SEND_ERROR "${source} leaves its include path: ${climbs}")
    endif()
  endforeach()
endforeach()

# A folder may use only those that are listed before it, so the list cannot hold a circle.
function(layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" USES)
  foreach(used IN LISTS layer_USES)
    if(NOT used IN_LIST layers)
      message(SEND_ERROR "core/${name} uses ${used}, which core/layers.cmake must list before it")
    endif()
  endforeach()
  set(layers ${layers} ${name} PARENT_SCOPE)
  set(uses_${name} ${name} ${layer_USES} PARENT_SCOPE)
endfunction()
include(${ROOT}/core/layers.cmake)

file(GLOB_RECURSE sources RELATIVE ${ROOT}/core ${ROOT}/core/*.[ch])
foreach(source IN LISTS sources)
  string(REGEX REPLACE "/.*" "" own ${source})
  if(NOT own IN_LIST layers)
    message(SEND_ERROR "core/${own} is missing from core/layers.cmake")
  endif()
  file(STRINGS ${ROOT}/core/${source} lines REGEX "^ *# *include *[\"<][a-z_]+/")
  foreach(line IN LISTS lines)
    string(REGEX REPLACE "^[^\"<]*[\"<]([a-z_]+)/.*" "\\1" used "${line}")
    if(IS_DIRECTORY ${ROOT}/core/${used} AND NOT used IN_LIST uses_${own})
      message(SEND_ERROR "core/${source} includes from ${used}/, which core/layers.cmake does not allow")
    endif()
  endforeach()
endforeach()
