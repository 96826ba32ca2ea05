if(APPLE)
  return()
endif()

zinc_add_module(cuda compiler.c cuda_api.c cuda_module.c driver.c geometry.c)
target_link_libraries(zinc_cuda PRIVATE zinc_gpu ${CMAKE_DL_LIBS})
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/cuda_hip/*.cu*)
zinc_embed(zinc_cuda zn_cuda_source ${kernels})
