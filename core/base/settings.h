/* settings.h: the sections that pass through to modules. zinc_settings.h has the rest. */
#ifndef ZN_BASE_SETTINGS_H
#define ZN_BASE_SETTINGS_H

#include "zinc_module.h"
#include "zinc_settings.h"

#define ZN_MAX_MODULE_OPTIONS 64

/* Fills options[0..ZN_MAX_MODULE_OPTIONS) with one section's keys and returns how many. The
 * strings belong to the settings. */
uint32_t zn_settings_module_options(const zn_settings *settings, const char *section,
                                    zn_option *options);

/* Fails if a key's section is neither in the table nor one of these modules'. */
zn_status zn_settings_check_sections(const zn_settings *settings, const char *const *modules,
                                     size_t n_modules, zn_error *err);

#endif
