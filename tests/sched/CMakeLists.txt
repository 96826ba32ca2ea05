add_executable(test_scheduler test_scheduler.c small_model.c)
target_include_directories(test_scheduler PRIVATE ${PROJECT_SOURCE_DIR}/core)
target_compile_definitions(test_scheduler PRIVATE MOCK_MODULE="$<TARGET_FILE:zinc_mock>")
target_link_libraries(test_scheduler PRIVATE zinc_core PkgConfig::CMOCKA)
add_dependencies(test_scheduler zinc_mock)
add_test(NAME test_scheduler COMMAND test_scheduler)

# tests/models/test_state.py runs it.
add_executable(together together.c)
target_include_directories(together PRIVATE ${PROJECT_SOURCE_DIR}/core)
target_link_libraries(together PRIVATE zinc_core)
