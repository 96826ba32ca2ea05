/* Opens and closes a command's output file, which is replaced atomically and is never an input. */
#include "output.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_same(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool is_at(const struct stat *file, const char *path) {
    struct stat other;
    return path && stat(path, &other) == 0 && is_same(file, &other);
}

static bool is_open_as(const struct stat *file, int descriptor) {
    struct stat other;
    return fstat(descriptor, &other) == 0 && is_same(file, &other);
}

/* Returns what else the file is to this command, or NULL. Refusing every GGUF file covers a draft
 * model and the other parts of a split one. */
static const char *other_use(const cli_args *args, const char *path, const struct stat *file,
                             const char *other_flag) {
    char own_ini[ZN_PATH_MAX];
    if (zn_file_is_gguf(path)) return "a GGUF model";
    if (is_at(file, cli_value(args, other_flag))) return other_flag;
    if (is_open_as(file, STDIN_FILENO)) return "standard input";
    bool has_home = zn_user_path(ZN_DIR_CONFIG, "zinc.ini", own_ini, NULL) == ZN_OK;
    return is_at(file, args->config) || (has_home && is_at(file, own_ini)) ? "the ini file" : NULL;
}

static zn_status open_in_place(cli_output *out, zn_error *err) {
    out->stream = fopen(out->path, "abe");
    return out->stream ? ZN_OK : zn_file_fail(err, "write", out->path);
}

zn_status cli_output_open(const cli_args *args, const char *flag, const char *other_flag,
                          cli_output *out, zn_error *err) {
    *out = (cli_output){.path = cli_value(args, flag)};
    char resolved[ZN_PATH_MAX];
    const char *target = out->path;
    struct stat old;
    if (stat(out->path, &old) == 0) {
        if (!S_ISREG(old.st_mode)) return open_in_place(out, err);
        const char *use = other_use(args, out->path, &old, other_flag);
        if (use)
            return zn_fail(err, ZN_BAD_ARGUMENT,
                           "%s would overwrite %.700s, which is %s%s; give another path", flag,
                           out->path, use == other_flag ? "also given to " : "", use);
        if (is_open_as(&old, STDOUT_FILENO) || is_open_as(&old, STDERR_FILENO))
            return open_in_place(out, err);
        /* A link is written through, and a read-only file is respected. */
        if (access(out->path, W_OK) != 0 || !realpath(out->path, resolved))
            return zn_file_fail(err, "write", out->path);
        target = resolved;
    }
    zn_status st = zn_atomic_file_open(target, &out->file, err);
    out->stream = out->file.stream;
    return st;
}

zn_status cli_output_close(cli_output *out, zn_status st, zn_error *err) {
    if (out->file.stream) {
        if (st == ZN_OK) st = zn_atomic_file_commit(&out->file, err);
        zn_atomic_file_discard(&out->file);
    } else if (out->stream) {
        bool failed = ferror(out->stream);
        failed |= fclose(out->stream) != 0;
        if (failed && st == ZN_OK) st = zn_file_fail(err, "write", out->path);
    }
    out->stream = NULL;
    return st;
}
