/* atomic_file.c: writes a file that appears whole or not at all, by renaming. Until then it has no
 * name (O_TMPFILE), so that a killed process leaves nothing. A file system without that gets a
 * named temporary file, which the next writer of the same path deletes if it was abandoned. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/file.h>

#include "zinc_error.h"
#include "zinc_file.h"
#include "zinc_platform.h"

#define SUFFIX ".zinc-tmp"

/* Returns the path's last part. */
static const char *split_path(const char *path, char folder[ZN_PATH_MAX]) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    snprintf(folder, ZN_PATH_MAX, "%.*s.", (int)(name - path), path);
    return name;
}

/* A writer holds its file's lock, which ends with its process. It locks before it writes, so an
 * empty file may yet have a writer. */
static void delete_if_abandoned(int folder, const char *name) {
    int fd = openat(folder, name, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0) return;
    struct stat info;
    if (fstat(fd, &info) == 0 && info.st_size > 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
        unlinkat(folder, name, 0);
    close(fd);
}

static void delete_abandoned(const char *folder, const char *name) {
    DIR *items = opendir(folder);
    if (!items) return;
    for (const struct dirent *item; (item = readdir(items)) != NULL;) {
        zn_str found = zn_str_of(item->d_name);
        if (zn_str_starts_with(found, name) && zn_str_ends_with(found, SUFFIX))
            delete_if_abandoned(dirfd(items), item->d_name);
    }
    closedir(items);
}

/* Gives the temporary name to the file *fd or, if that is -1, to a new one. */
static zn_status take_temporary_name(zn_atomic_file *file, int *fd, zn_error *err) {
    static atomic_uint serial;
    bool is_new = *fd < 0;
    /* Processes in two containers may have the same id. */
    do {
        zn_status st = zn_path_format(file->temporary, err, "%s.%ld-%u" SUFFIX, file->path,
                                      (long)getpid(), atomic_fetch_add(&serial, 1));
        if (st != ZN_OK) return st;
        if (is_new) *fd = open(file->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        file->is_named = is_new ? *fd >= 0 : zn_name_file(*fd, file->temporary);
    } while (!file->is_named && errno == EEXIST);
    return file->is_named ? ZN_OK : zn_file_fail(err, "write", file->path);
}

zn_status zn_atomic_file_open(const char *path, zn_atomic_file *file, zn_error *err) {
    file->stream = NULL;
    file->is_named = false;
    struct stat old;
    bool replaces = stat(path, &old) == 0;
    if (replaces && !S_ISREG(old.st_mode))
        return zn_fail(err, ZN_IO, "cannot replace %.700s, which is not a regular file", path);
    zn_status st = zn_path_format(file->path, err, "%s", path);
    if (st != ZN_OK) return st;
    char folder[ZN_PATH_MAX];
    const char *name = split_path(path, folder);
    int fd = zn_open_unnamed_file(folder);
    if (fd < 0) {
        delete_abandoned(folder, name);
        st = take_temporary_name(file, &fd, err);
    }
    if (st != ZN_OK) return st;
    flock(fd, LOCK_EX | LOCK_NB);
    if (replaces) fchmod(fd, old.st_mode & 0777); /* A private file stays private. */
    file->stream = fdopen(fd, "wb");
    if (file->stream) return ZN_OK;
    st = zn_file_fail(err, "write", path);
    if (file->is_named) unlink(file->temporary);
    close(fd);
    return st;
}

zn_status zn_atomic_file_write(zn_atomic_file *file, const void *data, size_t size, zn_error *err) {
    if (size == 0 || fwrite(data, 1, size, file->stream) == size) return ZN_OK;
    return zn_file_fail(err, "write", file->path);
}

/* The file is closed last, since that ends its lock. fsync has reported any error by then. */
zn_status zn_atomic_file_commit(zn_atomic_file *file, zn_error *err) {
    int fd = fileno(file->stream);
    zn_status st = ZN_OK;
    if (fflush(file->stream) != 0 || ferror(file->stream) || fsync(fd) != 0)
        st = zn_file_fail(err, "write", file->path);
    if (st == ZN_OK && !file->is_named) st = take_temporary_name(file, &fd, err);
    if (st == ZN_OK && rename(file->temporary, file->path) != 0)
        st = zn_file_fail(err, "replace", file->path);
    if (st == ZN_OK) file->is_named = false;
    zn_atomic_file_discard(file);
    return st;
}

void zn_atomic_file_discard(zn_atomic_file *file) {
    if (!file->stream) return;
    if (file->is_named) unlink(file->temporary);
    fclose(file->stream);
    file->stream = NULL;
}

zn_status zn_file_write(const char *path, const void *data, size_t size, zn_error *err) {
    zn_atomic_file file;
    zn_status st = zn_atomic_file_open(path, &file, err);
    if (st == ZN_OK) st = zn_atomic_file_write(&file, data, size, err);
    if (st == ZN_OK) st = zn_atomic_file_commit(&file, err);
    zn_atomic_file_discard(&file);
    return st;
}
