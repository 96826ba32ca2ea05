add_library(zinc_test_host STATIC host.c)
target_include_directories(zinc_test_host PUBLIC ${PROJECT_SOURCE_DIR}/core ..)
target_link_libraries(zinc_test_host PUBLIC zinc_core zinc_cpu m)

add_executable(conform_cpu conform_cpu.c)
target_link_libraries(conform_cpu PRIVATE zinc_test_host)
# SAMPLE is judged apart from the reference, so this checks the reference too.
add_test(NAME conform_reference COMMAND conform_cpu reference sample,-large)
