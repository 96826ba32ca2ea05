# Stand-ins for NVIDIA's and AMD's drivers and compilers. They are for tests, and are never installed.
set(CMAKE_C_VISIBILITY_PRESET default)
add_library(emulated_device OBJECT device.c threads.c)
# No sanitizer can follow its coroutines.
set_source_files_properties(threads.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
target_include_directories(emulated_device PUBLIC ${PROJECT_SOURCE_DIR}/backends/cuda_hip)
target_link_libraries(emulated_device PUBLIC zinc_backend_common ${CMAKE_DL_LIBS})
add_library(emulated_compiler OBJECT compiler.c)
target_compile_definitions(emulated_compiler PRIVATE EMULATOR_SOURCES="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(emulated_compiler PUBLIC emulated_device)

function(add_stand_in target path uses)
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE ${uses})
  get_filename_component(folder ${PROJECT_BINARY_DIR}/tests/emulator/${path} DIRECTORY)
  get_filename_component(name ${path} NAME)
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${folder} OUTPUT_NAME ${name} PREFIX "" SUFFIX "")
endfunction()

add_stand_in(emulated_cuda libcuda.so.1 emulated_device cuda.c)
add_stand_in(emulated_nvrtc libemulated_nvrtc.so emulated_compiler)
add_stand_in(emulated_hip rocm/libamdhip64.so.7 emulated_device hip.c)
add_stand_in(emulated_hiprtc rocm/libhiprtc.so.7 emulated_compiler)
