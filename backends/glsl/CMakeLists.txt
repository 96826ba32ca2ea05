add_library(zinc_glsl STATIC constants.c geometry.c)
target_include_directories(zinc_glsl PUBLIC . ${PROJECT_SOURCE_DIR}/kernels/glsl/formats
  PRIVATE ${PROJECT_SOURCE_DIR}/kernels/glsl)
target_link_libraries(zinc_glsl PUBLIC zinc_gpu)
