add_executable(pull_threads pull_threads.c)
target_link_libraries(pull_threads PRIVATE zinc_catalog Threads::Threads)
