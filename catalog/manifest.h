/* manifest.h: the manifest.json beside an installed model. docs/models.md has its fields. Private.
 */
#ifndef ZN_CATALOG_MANIFEST_H
#define ZN_CATALOG_MANIFEST_H

#include <stdbool.h>

#include "entries.h"
#include "zinc_status.h"

/* Describes the file at model_path, which may be moved afterwards. */
zn_status zn_manifest_write(const char *path, const zn_catalog_entry *entry, const char *model_path,
                            zn_error *err);
/* Whether the model is there and of the recorded size. One that the user put there, as a link or
 * with no manifest, counts as installed. Fails for a manifest of a later format. */
zn_status zn_manifest_check(const char *path, const char *model_path, bool *installed,
                            zn_error *err);

#endif
