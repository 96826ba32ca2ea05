# test_grammar.py runs it.
add_executable(walk walk.c)
target_include_directories(walk PRIVATE ${PROJECT_SOURCE_DIR}/core)
target_link_libraries(walk PRIVATE zinc_core PkgConfig::JANSSON)
