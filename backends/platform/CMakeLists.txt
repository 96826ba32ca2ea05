add_library(zinc_platform STATIC parallel.c posix.c $<IF:$<PLATFORM_ID:Darwin>,macos.c,linux.c>)
target_include_directories(zinc_platform PUBLIC .)
target_link_libraries(zinc_platform PUBLIC Threads::Threads)
