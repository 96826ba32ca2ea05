# A project of its own, which builds against an installed zinc.
cmake_minimum_required(VERSION 3.21)
project(zinc_example LANGUAGES C)

find_package(zinc-module 1 REQUIRED)
add_library(zinc_example MODULE example.c)
target_link_libraries(zinc_example PRIVATE zinc::module)
