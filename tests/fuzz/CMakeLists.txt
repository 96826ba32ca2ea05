# A project of its own, for clang: fuzzing.py builds it. It has the parsers and no backend.
cmake_minimum_required(VERSION 3.21)
project(zinc_fuzz LANGUAGES C)

get_filename_component(root ../.. ABSOLUTE)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET jansson libpcre2-8 inih libcrypto)

set(sanitizers -fsanitize=fuzzer,address,undefined,float-cast-overflow)
add_compile_options(-std=c11 -gline-tables-only ${sanitizers} -fno-sanitize-recover=all)
add_compile_definitions(_GNU_SOURCE ZN_BUDGET_PERCENT=1)
add_link_options(${sanitizers})
foreach(call zn_file_map zn_file_unmap zn_mapping_evict fsync getentropy)
  add_link_options(LINKER:--wrap=${call})
endforeach()
include_directories(${root}/core ${root}/core/include ${root}/backends/abi ${root}/catalog/include
                    ${root}/frontends/server ${root}/frontends/server/include)
add_subdirectory(${root}/platform platform)
link_libraries(zinc_platform PkgConfig::LIBRARIES m)

set(patterns base convert gguf grammar graph inspect models quant sample text)
list(TRANSFORM patterns REPLACE ".+" "${root}/core/\\0/*.c")
file(GLOB_RECURSE core CONFIGURE_DEPENDS ${patterns})
set(server answer anthropic_reply anthropic_request calls chat conversation fields generation
           openai_reply openai_request options responses_reply responses_request task thinking
           tokens tools transcript translation)
list(TRANSFORM server REPLACE ".+" "${root}/frontends/server/\\0.c")
add_library(parsers STATIC ${core} ${server} support.c)
# Tracing comparisons triples the cost, and pays only for the numbers of a binary format.
set(textual ${core} ${server} support.c fuzz_schema.c fuzz_request.c)
list(FILTER textual EXCLUDE REGEX "/core/(gguf|graph|models)/")
set_source_files_properties(${textual} PROPERTIES COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)
add_library(json_mutator OBJECT json_mutator.c)
target_compile_options(json_mutator PRIVATE -fno-sanitize=fuzzer)

file(GLOB harnesses CONFIGURE_DEPENDS fuzz_*.c)
foreach(source IN LISTS harnesses)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE parsers)
  if(name MATCHES "safetensors|schema|request")
    target_link_libraries(${name} PRIVATE json_mutator)
  endif()
endforeach()
