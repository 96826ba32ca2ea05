/* paths.c: formats paths, and finds the user's folders by the XDG Base Directory specification. */
#include "zinc_paths.h"

#include <stdlib.h>

static const struct {
    const char *variable, *under_home;
} user_dirs[] = {
#ifdef __APPLE__
    [ZN_DIR_CACHE] = {"XDG_CACHE_HOME", "Library/Caches"},
    [ZN_DIR_DATA] = {"XDG_DATA_HOME", "Library/Application Support"},
    [ZN_DIR_CONFIG] = {"XDG_CONFIG_HOME", "Library/Application Support"},
#else
    [ZN_DIR_CACHE] = {"XDG_CACHE_HOME", ".cache"},
    [ZN_DIR_DATA] = {"XDG_DATA_HOME", ".local/share"},
    [ZN_DIR_CONFIG] = {"XDG_CONFIG_HOME", ".config"},
#endif
};

zn_status zn_path_format(char out[ZN_PATH_MAX], zn_error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int size = vsnprintf(out, ZN_PATH_MAX, format, args);
    va_end(args);
    if (size >= 0 && size < ZN_PATH_MAX) return ZN_OK;
    return zn_fail(err, ZN_IO, "the path %.80s... is over %d bytes long; use a shorter one", out,
                   ZN_PATH_MAX - 1);
}

zn_status zn_user_path(zn_user_dir dir, const char *relative, char out[ZN_PATH_MAX],
                       zn_error *err) {
    const char *slash = *relative ? "/" : "";
    const char *root = getenv(user_dirs[dir].variable);
    /* The XDG specification says to ignore a relative path. */
    if (root && *root == '/') return zn_path_format(out, err, "%s/zinc%s%s", root, slash, relative);
    const char *home = getenv("HOME");
    if (!home || !*home)
        return zn_fail(err, ZN_NOT_FOUND, "there is no folder for zinc's files; set HOME or %s",
                       user_dirs[dir].variable);
    return zn_path_format(out, err, "%s/%s/zinc%s%s", home, user_dirs[dir].under_home, slash,
                          relative);
}
