set(kernels ${PROJECT_SOURCE_DIR}/kernels/cpu)
add_library(zinc_cpu STATIC machine.c module.c plan.c pool.c program.c run.c ${kernels}/reference.c)
target_include_directories(zinc_cpu PUBLIC include PRIVATE ${kernels})
target_link_libraries(zinc_cpu PUBLIC zinc_abi PRIVATE zinc_backend_common Threads::Threads m)
