/* zinc_paths.h: building paths, and the user's folders. Nothing here touches the disk.
 * Threads: any, while the environment does not change. */
#ifndef ZINC_PATHS_H
#define ZINC_PATHS_H

#include "zinc_status.h"

#define ZN_PATH_MAX 4096

/* Formats a path, and fails rather than cut it short. */
ZN_PRINTF(3, 4)
zn_status zn_path_format(char out[ZN_PATH_MAX], zn_error *err, const char *format, ...);

typedef enum zn_user_dir { ZN_DIR_CACHE, ZN_DIR_DATA, ZN_DIR_CONFIG } zn_user_dir;

/* Gives the path of `relative` ("" for the folder itself) under zinc's folder of that kind:
 * $XDG_CACHE_HOME/zinc and its like, else the platform's place under $HOME. Returns ZN_NOT_FOUND
 * when neither is set. */
zn_status zn_user_path(zn_user_dir dir, const char *relative, char out[ZN_PATH_MAX], zn_error *err);

#endif
