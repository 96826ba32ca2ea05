# Test modules live apart from build/backends, so that zinc finds them only when told to.
function(zinc_test_module name source)
  add_library(zinc_${name} MODULE ${source})
  set_target_properties(zinc_${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/modules)
  target_compile_definitions(zinc_${name} PRIVATE ${ARGN})
  target_link_libraries(zinc_${name} PRIVATE zinc_cpu)
endfunction()

zinc_test_module(mock mock_module.c MOCK_NAME="mock" MOCK_CLASS=ZN_DEVICE_DISCRETE)
zinc_test_module(spare mock_module.c MOCK_NAME="spare" MOCK_CLASS=ZN_DEVICE_DISCRETE)
zinc_test_module(soft mock_module.c MOCK_NAME="soft" MOCK_CLASS=ZN_DEVICE_SOFTWARE)
zinc_test_module(small mock_module.c MOCK_NAME="small" MOCK_CLASS=ZN_DEVICE_INTEGRATED)
foreach(name mock spare soft small)
  target_link_libraries(zinc_${name} PRIVATE zinc_gpu)
endforeach()
zinc_test_module(script script_module.c)
foreach(fault crash exit hang nodriver partial future newer stunted noentry oddpages)
  zinc_test_module(${fault} broken_module.c FAULT="${fault}")
endforeach()
target_compile_definitions(zinc_noentry PRIVATE zinc_module_entry=zinc_misnamed_entry)

# The example, as someone built it for the first release.
add_library(zinc_example MODULE ${PROJECT_SOURCE_DIR}/backends/example/example.c)
set_target_properties(zinc_example PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/modules)
target_include_directories(zinc_example PRIVATE v1)
