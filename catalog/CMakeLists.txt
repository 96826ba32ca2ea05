file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(zinc_catalog STATIC ${sources})
zinc_embed(zinc_catalog zn_builtin_catalog ${CMAKE_CURRENT_SOURCE_DIR}/catalog.json)
target_include_directories(zinc_catalog PUBLIC include)
target_link_libraries(zinc_catalog PUBLIC zinc_core
  PRIVATE PkgConfig::CURL PkgConfig::JANSSON PkgConfig::CRYPTO Threads::Threads m)
