/* model_pull.h: a pull, as a person at the command line sees it. Threads: the main thread. */
#ifndef CLI_MODEL_PULL_H
#define CLI_MODEL_PULL_H

#include "zinc_catalog.h"

/* This is zn_catalog_pull with a progress bar. With may_ask, a person at a terminal is asked
 * first. */
zn_status cli_pull(const zn_settings *settings, const char *name, bool may_ask,
                   zn_catalog_entry *entry, zn_error *err);

#endif
