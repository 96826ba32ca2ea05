add_executable(test_drivers test_drivers.c)
target_include_directories(test_drivers PRIVATE ${PROJECT_SOURCE_DIR}/core)
target_link_libraries(test_drivers PRIVATE zinc_driver_hints PkgConfig::CMOCKA)
add_test(NAME test_drivers COMMAND test_drivers)
