if(APPLE)
  return()
endif()

add_library(zinc_cuda_hip OBJECT compiler.c driver.c geometry.c grouped_geometry.c module.c runtime.c)
target_link_libraries(zinc_cuda_hip PUBLIC zinc_gpu ${CMAKE_DL_LIBS})
zinc_kernel_sources(kernels folders cuda_hip shared)
zinc_embed(zinc_cuda_hip zn_kernel_source ${kernels})

foreach(name cuda hip)
  zinc_add_module(${name} ${name}.c ${name}_geometry.c)
  target_link_libraries(zinc_${name} PRIVATE zinc_cuda_hip)
endforeach()
target_sources(zinc_cuda PRIVATE find_nvrtc.c hopper_geometry.c)
