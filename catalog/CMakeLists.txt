add_library(zinc_catalog STATIC catalog.c download.c entries.c manifest.c)
target_include_directories(zinc_catalog PUBLIC include PRIVATE ${PROJECT_SOURCE_DIR}/core)
target_link_libraries(zinc_catalog PUBLIC zinc_abi PRIVATE zinc_core PkgConfig::CURL PkgConfig::JANSSON)
