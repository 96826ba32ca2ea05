# Keeps the parts apart: a backend includes nothing from core/, and a frontend sees other parts only
# through their include/ folders. Include paths decide that, so the build checks each target's path,
# and that no source climbs out of it. Included, this file adds the check; run with -P, it is the check.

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
    COMMENT "Checking what backends and frontends include" VERBATIM)
  add_dependencies(zinc boundaries)
  return()
endif()

function(check_path target directory folders)
  file(RELATIVE_PATH own "${ROOT}" "${directory}")
  foreach(folder IN LISTS folders)
    file(RELATIVE_PATH seen "${ROOT}" "${folder}/")
    string(FIND "${seen}/" "${own}/" at)
    if(own MATCHES "^backends/" AND seen MATCHES "^(core(/|$)|$)")
      message(SEND_ERROR "${target} can include ${folder}; a backend gets the core only through zn_host")
    elseif(own MATCHES "^frontends/" AND NOT at EQUAL 0
           AND seen MATCHES "^((core|catalog|backends|kernels|frontends)(/|$)|$)"
           AND NOT seen MATCHES "^(core/include|catalog/include|frontends/[^/]+/include|backends/abi)/?$")
      message(SEND_ERROR "${target} can include ${folder}; a frontend gets only public include folders")
    endif()
  endforeach()
endfunction()
include(${PATHS})

foreach(part backends kernels frontends)
  file(GLOB_RECURSE sources ${ROOT}/${part}/*.[chm] ${ROOT}/${part}/*.cu ${ROOT}/${part}/*.cuh)
  foreach(source IN LISTS sources)
    file(STRINGS ${source} climbs REGEX "^ *# *include *[\"<](/|[^\">]*\\.\\./)")
    if(climbs)
      message(SEND_ERROR "${source} leaves its include path: ${climbs}")
    endif()
  endforeach()
endforeach()
