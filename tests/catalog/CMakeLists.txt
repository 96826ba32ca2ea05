foreach(tool companion_paths pull_threads)
  add_executable(${tool} ${tool}.c)
  target_link_libraries(${tool} PRIVATE zinc_catalog Threads::Threads)
endforeach()
