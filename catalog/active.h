/* active.h: the saved default model. zinc_catalog.h reads and sets it. Private. Threads: any. */
#ifndef ZN_CATALOG_ACTIVE_H
#define ZN_CATALOG_ACTIVE_H

#include "zinc_catalog.h"

zn_status zn_active_clear(zn_error *err);

#endif
