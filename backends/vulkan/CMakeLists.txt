set(ZINC_VULKAN_PREFIX "" CACHE PATH "Where to look first for glslc, SPIRV-Tools and Vulkan's headers")
foreach(tool glslc spirv-opt spirv-val)
  unset(path)
  find_program(path ${tool} HINTS ${ZINC_VULKAN_PREFIX}/bin NO_CACHE)
  set(${tool} ${path})
endforeach()
find_path(headers vulkan/vulkan_core.h HINTS ${ZINC_VULKAN_PREFIX}/include NO_CACHE)
if(NOT glslc OR NOT spirv-opt OR NOT spirv-val OR NOT headers)
  message(WARNING "The Vulkan module is not built: it needs glslc, SPIRV-Tools and Vulkan's headers")
  return()
endif()

set(glsl ${PROJECT_SOURCE_DIR}/kernels/glsl)
zinc_kernel_sources(sources folders glsl shared)
list(TRANSFORM folders PREPEND -I)
set(compile ${glslc} --target-env=vulkan1.3 -Werror ${folders})
execute_process(COMMAND ${compile} -DCOOPERATIVE=1 ${glsl}/attention/attention_prefill.comp
                        -o /dev/null ERROR_VARIABLE why)
file(STRINGS ${headers}/vulkan/vulkan_core.h declared REGEX "#define VK_KHR_cooperative_matrix ")
set(cooperative 1)
if(why MATCHES "extension not supported" OR NOT declared)
  set(cooperative 0)
  message(WARNING "This glslc or these Vulkan headers predate cooperative matrices, so the Vulkan "
                  "module will read prompts slowly. Point ZINC_VULKAN_PREFIX at newer ones.")
endif()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/spirv/unoptimised)
# -O inlines every function. Without that, NVIDIA's driver reads prompts eight times slower.
macro(add_kernel name suffix)
  file(GLOB source ${glsl}/*/${name}.comp)
  set(spirv ${PROJECT_BINARY_DIR}/spirv/${name}${suffix}.spv)
  set(raw ${PROJECT_BINARY_DIR}/spirv/unoptimised/${name}${suffix}.spv)
  add_custom_command(
    OUTPUT ${spirv}
    COMMAND ${compile} -DCOOPERATIVE=$<BOOL:${suffix}> ${source} -o ${raw}
    COMMAND ${spirv-opt} --target-env=vulkan1.3 -O --strip-debug ${raw} -o ${spirv}
    COMMAND ${spirv-val} --target-env vulkan1.3 ${spirv}
    DEPENDS ${sources}
    VERBATIM)
  list(APPEND kernels ${spirv})
endmacro()

foreach(name attention_decode attention_prefill causal_conv combine delta_rule selective_scan
             deinterleave elementwise embed
             feed gemm gemm_dot group_experts heads matvec norm_runs pack precise repack route
             sample_draw sample_scan activate layer_norm pool rotate_pairs hadamard place_rows
             span_attention scatter_rows check_mapping post_misses collect_misses
             mixture_up mixture_down
             relative_biases top_blocks top_k merge_rows measure_runs mix_streams)
  add_kernel(${name} "")
endforeach()
if(cooperative)
  foreach(name attention_prefill check_fragments delta_pairs delta_scan gemm gemm_direct skinny_gemm)
    add_kernel(${name} _cooperative)
  endforeach()
endif()

zinc_add_module(vk api.c arguments.c chip.c commands.c denormals.c fragments.c gemm_geometry.c
                geometry.c memory.c pipelines.c profiles.c
                recording.c shaders.c statistics.c vulkan_module.c)
target_compile_definitions(zinc_vk PRIVATE ZINC_COOPERATIVE_MATRIX=${cooperative})
target_include_directories(zinc_vk SYSTEM PUBLIC ${headers})
target_link_libraries(zinc_vk PRIVATE zinc_glsl ${CMAKE_DL_LIBS})
zinc_embed(zinc_vk zn_vk_spirv ${kernels})
