/* discover.h: finds modules on disk, without loading any. Threads: any. */
#ifndef ZN_MODULES_DISCOVER_H
#define ZN_MODULES_DISCOVER_H

#include "zinc.h"
#include "zinc_paths.h"

/* These reports have only their names and paths filled in. The owner frees `items`. */
typedef struct {
    zn_backend_report *items;
    size_t count;
} zn_backend_list;

/* For "auto", it lists the built-in CPU and the first module of each name on the search path; for
 * another name or a path, that backend alone. The list is empty on failure. */
zn_status zn_discover(const zn_settings *settings, const char *wanted, zn_backend_list *list,
                      zn_error *err);

/* Fails if a setting's section is no backend's. `loaded` is the name of the one in use. */
zn_status zn_check_module_sections(const zn_settings *settings, const char *loaded, zn_error *err);

/* Returns the name that an alias stands for, or any other name as it is. */
const char *zn_backend_name(const char *name);

zn_status zn_executable_path(char path[ZN_PATH_MAX], zn_error *err);

#endif
