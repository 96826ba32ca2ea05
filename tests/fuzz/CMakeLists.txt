# A project of its own, for clang: fuzzing.py builds it. It has the parsers and no backend.
cmake_minimum_required(VERSION 3.21)
project(zinc_fuzz LANGUAGES C)

get_filename_component(root ../.. ABSOLUTE)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET jansson libpcre2-8 libutf8proc inih libcrypto
                  libpng libjpeg libwebp libwebpdemux libgif libcurl)

set(sanitizers -fsanitize=fuzzer,address,undefined,float-cast-overflow)
add_compile_options(-std=c11 -gline-tables-only ${sanitizers} -fno-sanitize-recover=all)
add_compile_definitions(_GNU_SOURCE ZN_BUDGET_PERCENT=1)
add_link_options(${sanitizers})
foreach(call zn_file_map zn_file_unmap zn_mapping_evict fsync getentropy)
  add_link_options(LINKER:--wrap=${call})
endforeach()
include_directories(${root}/core ${root}/core/include ${root}/backends/abi ${root}/catalog/include
                    ${root}/catalog
                    ${root}/frontends/server ${root}/frontends/server/include ${root}/kernels/shared)
add_subdirectory(${root}/backends/platform platform)
link_libraries(zinc_platform PkgConfig::LIBRARIES m)

set(patterns base chat convert gguf grammar graph image models quant sample text vision)
list(TRANSFORM patterns REPLACE ".+" "${root}/core/\\0/*.c")
file(GLOB_RECURSE core CONFIGURE_DEPENDS ${patterns} ${root}/core/report/inspect_*.c
     ${root}/core/engine/vectors.c)
set(state block_folder block_id disk_read prefix_key)
list(TRANSFORM state REPLACE ".+" "${root}/core/state/\\0.c")
file(GLOB catalog CONFIGURE_DEPENDS ${root}/catalog/*.c)
set_source_files_properties(${catalog} PROPERTIES COMPILE_DEFINITIONS ZINC_VERSION="0")
set(patterns api/* api/anthropic/* api/ollama/embed api/ollama/load api/ollama/options api/ollama/re*
             api/openai/* api/responses/* models/generation request/*)
list(TRANSFORM patterns REPLACE ".+" "${root}/frontends/server/\\0.c")
file(GLOB server CONFIGURE_DEPENDS ${patterns})
add_library(parsers STATIC ${core} ${state} ${catalog} ${server} graph_check.c support.c)
set(PROJECT_SOURCE_DIR ${root})
include(${root}/cmake/Zinc.cmake)
zinc_embed(parsers zn_builtin_catalog ${root}/catalog/catalog.json)
# Tracing comparisons triples the cost, and pays only for the numbers of a binary format.
set(textual ${core} ${catalog} ${server} support.c fuzz_schema.c fuzz_request.c)
list(FILTER textual EXCLUDE REGEX "/core/(gguf|graph|models|vision/(projector|families))")
set_source_files_properties(${textual} PROPERTIES COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)
add_library(json_mutator OBJECT json_mutator.c)
target_compile_options(json_mutator PRIVATE -fno-sanitize=fuzzer)

file(GLOB harnesses CONFIGURE_DEPENDS fuzz_*.c)
foreach(source IN LISTS harnesses)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE parsers)
  if(name MATCHES "manifest|safetensors|schema|request")
    target_link_libraries(${name} PRIVATE json_mutator)
  endif()
endforeach()
