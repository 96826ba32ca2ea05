# It replaces glibc's allocator, as a sanitizer would, and needs version 2.35 to name its callers.
include(CheckSymbolExists)
set(CMAKE_REQUIRED_DEFINITIONS -D_GNU_SOURCE)
check_symbol_exists(_dl_find_object dlfcn.h HAVE_DL_FIND_OBJECT)
if(HAVE_DL_FIND_OBJECT AND NOT ZINC_SANITIZE AND NOT ZINC_SANITIZE_THREADS)
  add_library(scarce MODULE scarce.c)
  set_target_properties(scarce PROPERTIES C_VISIBILITY_PRESET default)
  target_link_libraries(scarce PRIVATE ${CMAKE_DL_LIBS})
endif()
