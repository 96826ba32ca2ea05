# Run while the .tar.gz is made: copies some of ${program}'s libraries, each with its licence.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${program} RESOLVED_DEPENDENCIES_VAR libraries
  PRE_INCLUDE_REGEXES "^lib(jansson|inih|microhttpd|pcre2-8|utf8proc|edit|bsd|md)\\." PRE_EXCLUDE_REGEXES ".")
foreach(library IN LISTS libraries)
  get_filename_component(name ${library} NAME)
  get_filename_component(file ${library} REALPATH)
  file(INSTALL ${file} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/zinc RENAME ${name})
  get_filename_component(file_name ${file} NAME)
  execute_process(COMMAND dpkg-query -S "*/${file_name}" OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX REPLACE ":.*" "" owner "${owner}")
  if(EXISTS /usr/share/doc/${owner}/copyright)
    get_filename_component(licence /usr/share/doc/${owner}/copyright REALPATH)
    file(INSTALL ${licence} DESTINATION ${CMAKE_INSTALL_PREFIX}/share/doc/zinc/licences
      RENAME ${name}.txt)
  else()
    message(WARNING "The licence of ${name} was not found; add it before you pass the package on")
  endif()
endforeach()
