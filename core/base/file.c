/* file.c: explains a file's errors, makes folders, and maps files into memory (mmap). */
#include "zinc_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "zinc_error.h"

static const char *remedy_for(int cause) {
    switch (cause) {
    case ENOENT:
    case ENOTDIR: return "; check the path";
    case EACCES: return "; check its permissions";
    case EROFS: return "; use a disk that can be written";
    case EFBIG: return "; raise ulimit -f, or use a disk that allows larger files";
    case EMFILE: return "; raise ulimit -n";
    case ENOSPC:
    case EDQUOT: return "; free some disk space";
    case ENOMEM: return "; close other programs or raise the memory limit";
    default: return "";
    }
}

zn_status zn_file_fail(zn_error *err, const char *action, const char *path) {
    int cause = errno;
    zn_error_set(err, "cannot %s %.700s: %s%s", action, path, strerror(cause), remedy_for(cause));
    if (cause == ENOMEM) return ZN_NO_MEMORY;
    return cause == ENOENT ? ZN_NOT_FOUND : ZN_IO;
}

bool zn_file_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool zn_file_is_gguf(const char *path) {
    char magic[4];
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return false;
    bool is_gguf = pread(fd, magic, sizeof magic, 0) == sizeof magic &&
                   memcmp(magic, "GGUF", sizeof magic) == 0;
    close(fd);
    return is_gguf;
}

zn_status zn_make_dirs(const char *path, zn_error *err) {
    char partial[ZN_PATH_MAX];
    zn_status st = zn_path_format(partial, err, "%s/", path);
    if (st != ZN_OK) return st;
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, 0777) != 0 && errno != EEXIST)
            return zn_file_fail(err, "create the folder", partial);
        *slash = '/';
    }
    return ZN_OK;
}

static zn_status map_descriptor(int fd, const char *path, zn_mapping *out, zn_error *err) {
    struct stat info;
    if (fstat(fd, &info) != 0) return zn_file_fail(err, "read", path);
    if (!S_ISREG(info.st_mode))
        return zn_fail(err, ZN_BAD_FILE, "%.700s is %s; give the path of a file", path,
                       S_ISDIR(info.st_mode) ? "a folder" : "not a regular file");
    if (info.st_size == 0) return ZN_OK;
    void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED) return zn_file_fail(err, "map", path);
    *out = (zn_mapping){data, (uint64_t)info.st_size};
    return ZN_OK;
}

zn_status zn_file_map(const char *path, zn_mapping *out, zn_error *err) {
    *out = (zn_mapping){0};
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return zn_file_fail(err, "open", path);
    zn_status st = map_descriptor(fd, path, out, err);
    close(fd);
    return st;
}

void zn_file_unmap(zn_mapping *mapping) {
    if (mapping->data) munmap((void *)mapping->data, mapping->size);
    *mapping = (zn_mapping){0};
}

void zn_mapping_evict(const zn_mapping *mapping, const void *data, uint64_t size) {
    /* The offset wraps to a huge number for an address below the mapping. */
    uint64_t offset = (uintptr_t)data - (uintptr_t)mapping->data;
    if (offset >= mapping->size) return;
    if (size > mapping->size - offset) size = mapping->size - offset;
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t first = (offset + page - 1) / page * page;
    uint64_t last = (offset + size) / page * page;
    if (first < last) madvise((void *)(mapping->data + first), last - first, MADV_DONTNEED);
}
