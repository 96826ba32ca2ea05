/* companion_paths NAME: prints the path of the model's projector, drafter and adapter, on a line
 * each. */
#include <stdio.h>

#include "zinc_catalog.h"

int main(int argc, char **argv) {
    zn_catalog_entry entry;
    if (argc != 2 || zn_catalog_find(argv[1], &entry, NULL) != ZN_OK) return 1;
    puts(entry.companion_paths[ZN_COMPANION_PROJECTOR]);
    puts(entry.companion_paths[ZN_COMPANION_DRAFTER]);
    puts(entry.companion_paths[ZN_COMPANION_ADAPTER]);
    return 0;
}
