add_library(zinc_backend_common STATIC
  arena.c bulk_copy.c cache.c capabilities.c carried.c options.c pool.c)
target_include_directories(zinc_backend_common PUBLIC . ../../kernels/shared)
target_link_libraries(zinc_backend_common PUBLIC zinc_abi zinc_platform)
