add_library(zinc_backend_common STATIC
  arena.c bulk_copy.c cache.c carried.c claim.c options.c pool.c)
target_include_directories(zinc_backend_common PUBLIC .)
target_link_libraries(zinc_backend_common PUBLIC zinc_abi zinc_platform)
