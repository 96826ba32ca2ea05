# Stand-ins for NVIDIA's driver and compiler. They are for tests, and are never installed.
set(folder ${PROJECT_BINARY_DIR}/tests/emulator)
add_library(emulated_cuda MODULE emulator/driver.c emulator/threads.c)
add_library(emulated_nvrtc MODULE emulator/nvrtc.c)
set_target_properties(emulated_cuda PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)
set_target_properties(emulated_cuda emulated_nvrtc PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${folder} C_VISIBILITY_PRESET default)
target_include_directories(emulated_cuda PRIVATE ${PROJECT_SOURCE_DIR}/backends/cuda_hip)
target_link_libraries(emulated_cuda PRIVATE zinc_backend_common ${CMAKE_DL_LIBS})
target_compile_definitions(emulated_nvrtc PRIVATE EMULATOR_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}/emulator")
