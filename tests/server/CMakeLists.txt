# This is zinc with two workers in its server's pool, for test_workers.py.
add_executable(zinc_two_workers two_workers.c $<TARGET_OBJECTS:zinc>)
target_include_directories(zinc_two_workers PRIVATE ${PROJECT_SOURCE_DIR}/frontends/server)
target_link_libraries(zinc_two_workers PRIVATE $<TARGET_PROPERTY:zinc,LINK_LIBRARIES>)
target_link_options(zinc_two_workers PRIVATE LINKER:--wrap=srv_pool_start)
