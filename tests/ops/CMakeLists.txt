add_library(zinc_test_host STATIC host.c)
target_include_directories(zinc_test_host PUBLIC ${PROJECT_SOURCE_DIR}/core ..)
target_link_libraries(zinc_test_host PUBLIC zinc_core zinc_cpu zinc_backend_common m)

foreach(name test_backend_common test_capabilities test_conform test_cpu test_cpu_machine
             test_cpu_reference)
  add_executable(${name} ${name}.c)
  target_include_directories(${name} PRIVATE
    ${PROJECT_SOURCE_DIR}/backends/cpu ${PROJECT_SOURCE_DIR}/kernels/cpu)
  target_link_libraries(${name} PRIVATE zinc_test_host PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND ${name})
endforeach()
target_link_libraries(test_capabilities PRIVATE zinc_gpu)

add_executable(conform_cpu conform_cpu.c)
target_link_libraries(conform_cpu PRIVATE zinc_test_host)

# SAMPLE is judged apart from the reference, so this checks the reference too.
add_test(NAME conform_reference COMMAND conform_cpu reference sample,-large)
# The reference is slow on quantized KV caches, and their large cases mostly tell GPU kernels apart.
add_test(NAME conform_large COMMAND conform_cpu auto large,-attention/kv)
add_test(NAME conform_large_quantized_kv COMMAND conform_cpu auto attention/kv4/d128)
add_test(NAME conform_scalar COMMAND conform_cpu scalar -large)

# An instruction set gets a test only where the processor lists its flag.
set(cpu_flags "")
if(EXISTS /proc/cpuinfo)
  file(STRINGS /proc/cpuinfo cpu_flags REGEX "^(flags|Features)" LIMIT_COUNT 1)
endif()
function(zinc_isa_test isa flag)
  if("${cpu_flags} " MATCHES " ${flag} ")
    add_test(NAME conform_${isa} COMMAND conform_cpu ${isa} -large)
    set_tests_properties(conform_${isa} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endfunction()
zinc_isa_test(avx2 avx2)
zinc_isa_test(avx512 avx512bw)
zinc_isa_test(avx512vnni avx512_vnni)
zinc_isa_test(neon asimd)

function(zinc_skipped_test name reason)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endfunction()

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" OR ZINC_SANITIZE)
  return()
endif()

# The same binary must run on a processor that has no AVX at all.
find_program(QEMU_X86 qemu-x86_64)
if(QEMU_X86)
  add_test(NAME conform_old_x86
    COMMAND ${QEMU_X86} -cpu Nehalem $<TARGET_FILE:conform_cpu> auto one-block,glu/f16,queue)
else()
  zinc_skipped_test(conform_old_x86 "install qemu-user")
endif()

find_program(QEMU_ARM qemu-aarch64)
find_program(ARM_GCC aarch64-linux-gnu-gcc)
if(NOT QEMU_ARM OR NOT ARM_GCC)
  zinc_skipped_test(conform_arm "install qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross")
  return()
endif()

set(arm ${CMAKE_CURRENT_BINARY_DIR}/arm)
add_test(NAME build_arm
  COMMAND ${CMAKE_CTEST_COMMAND} --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/cross ${arm}
          --build-generator ${CMAKE_GENERATOR} --build-noclean
          --build-options -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64
                          -DCMAKE_C_COMPILER=${ARM_GCC})
set_tests_properties(build_arm PROPERTIES FIXTURES_SETUP arm)

# Emulated floats are slow, so these are the fewest cases that reach every kernel. The two
# processors differ only in the integer dot product.
add_test(NAME conform_arm_dotprod
  COMMAND ${QEMU_ARM} -cpu cortex-a76 ${arm}/conform_cpu neon
          tied,tiny,glu/bf16,norm/odd,rope/halves-partial,rope/adjacent-partial,rope/d80-7to1,sample/500,glu-,softcap,moe_combine/3,2x64,d43,kv4/f16-keys)
add_test(NAME conform_arm_plain
  COMMAND ${QEMU_ARM} -cpu cortex-a53 ${arm}/conform_cpu neon tied/q)
set_tests_properties(conform_arm_dotprod conform_arm_plain PROPERTIES FIXTURES_REQUIRED arm)
