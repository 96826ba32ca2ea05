/* The on-disk cache of JIT-compiled kernels and autotuning results, with checksums. */
#include "modules/kernel_cache.h"

#include <sys/stat.h>

#include "base/digest.h"
#include "zinc.h"
#include "zinc_file.h"

#define FOLDER "kernels"
#define MAGIC "zinc-cache-1"
#define HEADER_SIZE (sizeof MAGIC + ZN_SHA256_HEX)

static zn_status entry_path(const char *key, char path[ZN_PATH_MAX], zn_error *err) {
    char relative[sizeof FOLDER + ZN_SHA256_HEX] = FOLDER "/";
    zn_status st = zn_sha256(key, strlen(key), relative + sizeof FOLDER, err);
    return st == ZN_OK ? zn_user_path(ZN_DIR_CACHE, relative, path, err) : st;
}

static zn_status make_header(const void *data, size_t size, char header[HEADER_SIZE],
                             zn_error *err) {
    memcpy(header, MAGIC " ", sizeof MAGIC);
    zn_status st = zn_sha256(data, size, header + sizeof MAGIC, err);
    header[HEADER_SIZE - 1] = '\n';
    return st;
}

static bool is_intact(const zn_buffer *entry) {
    char header[HEADER_SIZE];
    return entry->size >= HEADER_SIZE &&
           make_header(entry->data + HEADER_SIZE, entry->size - HEADER_SIZE, header, NULL) ==
               ZN_OK &&
           memcmp(entry->data, header, HEADER_SIZE) == 0;
}

int32_t zn_cache_get(const char *key, void *dst, uint64_t capacity, uint64_t *size) {
    char path[ZN_PATH_MAX];
    zn_buffer entry = {0};
    struct stat info;
    bool hit = entry_path(key, path, NULL) == ZN_OK && stat(path, &info) == 0 &&
               S_ISREG(info.st_mode) && zn_file_read(path, &entry, NULL) == ZN_OK &&
               is_intact(&entry);
    if (hit) {
        *size = entry.size - HEADER_SIZE;
        if (*size > 0 && *size <= capacity) memcpy(dst, entry.data + HEADER_SIZE, *size);
    }
    zn_buffer_free(&entry);
    return hit;
}

zn_status zn_kernel_cache_check(char path[ZN_PATH_MAX], zn_error *err) {
    char entry[ZN_PATH_MAX];
    zn_atomic_file file = {0};
    zn_status st = zn_user_path(ZN_DIR_CACHE, FOLDER, path, err);
    if (st == ZN_OK) st = zn_make_dirs(path, err);
    if (st == ZN_OK) st = entry_path("", entry, err);
    if (st == ZN_OK) st = zn_atomic_file_open(entry, &file, err);
    /* A full disk may still take an empty file. */
    if (st == ZN_OK && (fputs(MAGIC, file.stream) < 0 || fflush(file.stream) != 0))
        st = zn_file_fail(err, "write in", path);
    zn_atomic_file_discard(&file);
    return st;
}

void zn_cache_put(const char *key, const void *src, uint64_t size) {
    char path[ZN_PATH_MAX], header[HEADER_SIZE];
    zn_atomic_file file = {0};
    zn_error err;
    zn_status st = zn_user_path(ZN_DIR_CACHE, FOLDER, path, &err);
    if (st == ZN_OK) st = zn_make_dirs(path, &err);
    if (st == ZN_OK) st = entry_path(key, path, &err);
    if (st == ZN_OK) st = make_header(src, size, header, &err);
    if (st == ZN_OK) st = zn_atomic_file_open(path, &file, &err);
    if (st == ZN_OK) st = zn_atomic_file_write(&file, header, sizeof header, &err);
    if (st == ZN_OK) st = zn_atomic_file_write(&file, src, size, &err);
    if (st == ZN_OK) st = zn_atomic_file_commit(&file, &err);
    zn_atomic_file_discard(&file);
    if (st != ZN_OK) zn_log(ZN_LOG_DEBUG, "cache", "not stored: %s", err.message);
}
