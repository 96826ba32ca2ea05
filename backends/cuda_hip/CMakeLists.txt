if(APPLE)
  return()
endif()

add_library(zinc_cuda_hip OBJECT compiler.c driver.c geometry.c module.c runtime.c)
target_link_libraries(zinc_cuda_hip PUBLIC zinc_gpu ${CMAKE_DL_LIBS})
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda_hip/*.cu*
     ${PROJECT_SOURCE_DIR}/kernels/shared/*.def)
zinc_embed(zinc_cuda_hip zn_kernel_source ${kernels})

foreach(name cuda hip)
  zinc_add_module(${name} ${name}.c ${name}_geometry.c)
  target_link_libraries(zinc_${name} PRIVATE zinc_cuda_hip)
endforeach()
