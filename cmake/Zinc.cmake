# zinc_add_module(NAME SOURCE...): the target zinc_NAME, built as backends/libzinc_NAME.so, or
# .dylib on macOS.
function(zinc_add_module name)
  add_library(zinc_${name} MODULE ${ARGN})
  set_target_properties(zinc_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/backends
    SUFFIX ${CMAKE_SHARED_LIBRARY_SUFFIX})
  target_link_libraries(zinc_${name} PRIVATE zinc_abi)
  install(TARGETS zinc_${name} LIBRARY DESTINATION lib/zinc/backends)
endfunction()

# zinc_kernel_sources(SOURCES FOLDERS NAME...): the files under kernels/NAME, and the folders that
# hold them. Kernels include each other by file name alone, as NVRTC and hiprtc have no folders.
function(zinc_kernel_sources sources_out folders_out)
  list(TRANSFORM ARGN REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/kernels/\\1/*" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources INCLUDE REGEX "\\.(cu|cuh|comp|glsl|metal|def)$")
  list(TRANSFORM sources REPLACE "/[^/]*$" "" OUTPUT_VARIABLE folders)
  list(REMOVE_DUPLICATES folders)
  set(${sources_out} ${sources} PARENT_SCOPE)
  set(${folders_out} ${folders} PARENT_SCOPE)
endfunction()

# zinc_embed(TARGET PREFIX FILE...): compiles files into TARGET as PREFIX_names[], PREFIX_texts[],
# PREFIX_sizes[] and PREFIX_count, with a digest of them all in PREFIX_digest.
function(zinc_embed target prefix)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${prefix}.c)
  add_custom_command(
    OUTPUT ${source}
    COMMAND ${CMAKE_COMMAND} -DPREFIX=${prefix} -DOUTPUT=${source} "-DFILES=${ARGN}"
            -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    DEPENDS ${ARGN} ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    VERBATIM)
  target_sources(${target} PRIVATE ${source})
endfunction()
