/* catalog.c: installs a model. All work happens under downloads/, and the last step is one rename,
 * so a model.gguf under models/ is always whole. */
#include <curl/curl.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "download.h"
#include "manifest.h"
#include "zinc_convert.h"
#include "zinc_log.h"

typedef struct places {
    char folder[ZN_PATH_MAX], model[ZN_PATH_MAX], manifest[ZN_PATH_MAX];
    char work[ZN_PATH_MAX], converted[ZN_PATH_MAX], lock[ZN_PATH_MAX];
} places;

static zn_status find_places(const char *id, places *at, zn_error *err) {
    char root[ZN_PATH_MAX];
    zn_status st = zn_user_path(ZN_DIR_CACHE, "models", root, err);
    if (st == ZN_OK) st = zn_path_format(at->folder, err, "%s/models/%s", root, id);
    if (st == ZN_OK) st = zn_path_format(at->model, err, "%s/model.gguf", at->folder);
    if (st == ZN_OK) st = zn_path_format(at->manifest, err, "%s/manifest.json", at->folder);
    if (st == ZN_OK) st = zn_path_format(at->work, err, "%s/downloads/%s", root, id);
    if (st == ZN_OK) st = zn_path_format(at->converted, err, "%s/model.gguf", at->work);
    if (st == ZN_OK) st = zn_path_format(at->lock, err, "%s.lock", at->work);
    return st;
}

static zn_status wait_for_lock(int fd, const char *id, const zn_catalog_options *options,
                               zn_error *err) {
    zn_status st = ZN_OK;
    for (bool told = false; st == ZN_OK && flock(fd, LOCK_EX | LOCK_NB) != 0; told = true) {
        if (errno != EWOULDBLOCK)
            return zn_fail(err, ZN_IO,
                           "cannot lock the cache: %s; put XDG_CACHE_HOME on a local disk",
                           strerror(errno));
        if (!told)
            zn_log(ZN_LOG_INFO, "catalog", "waiting for another zinc that is pulling %s", id);
        st = zn_catalog_pause(options, "waiting", 100, err);
    }
    return st;
}

/* It holds only files. What cannot be removed merely takes up room. */
static void remove_work_folder(const char *path) {
    DIR *folder = opendir(path);
    if (!folder) return;
    for (const struct dirent *file; (file = readdir(folder)) != NULL;)
        if (file->d_name[0] != '.') unlinkat(dirfd(folder), file->d_name, 0);
    closedir(folder);
    rmdir(path);
}

static zn_status download_all(const zn_catalog_entry *entry, const char *folder,
                              const zn_catalog_options *options, zn_error *err) {
    uint64_t bytes = 0;
    for (const zn_catalog_file *file = entry->files; file->name; file++) bytes += file->size;
    zn_log(ZN_LOG_INFO, "catalog", "pulling %s (%.0f MB) from %s", entry->id, (double)bytes / 1e6,
           entry->repository);
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return zn_fail(err, ZN_FAILED, "libcurl did not start; reinstall it");
    zn_status st = ZN_OK;
    for (const zn_catalog_file *file = entry->files; st == ZN_OK && file->name; file++)
        st = zn_download(entry, file, folder, options, err);
    curl_global_cleanup();
    return st;
}

static zn_status install(const zn_catalog_entry *entry, const places *at,
                         const zn_catalog_options *options, zn_error *err) {
    zn_convert_options conversion = {.type = entry->type,
                                     .name = entry->display_name,
                                     .progress = options->progress,
                                     .user = options->user};
    if (zn_file_exists(at->model))
        zn_log(ZN_LOG_WARNING, "catalog", "%s has changed size since it was installed", at->model);
    zn_status st = download_all(entry, at->work, options, err);
    if (st == ZN_OK) st = zn_convert(at->work, at->converted, &conversion, err);
    if (st == ZN_OK) st = zn_make_dirs(at->folder, err);
    if (st == ZN_OK) st = zn_manifest_write(at->manifest, entry, at->converted, err);
    if (st == ZN_OK && rename(at->converted, at->model) != 0)
        return zn_fail(err, ZN_IO, "cannot install %.700s: %s; check its permissions", at->model,
                       strerror(errno));
    return st;
}

static zn_status pull(const zn_catalog_entry *entry, const places *at,
                      const zn_catalog_options *options, zn_error *err) {
    zn_status st = zn_make_dirs(at->work, err);
    if (st != ZN_OK) return st;
    /* The lock file stays: removing it would let two processes lock two different files. */
    int lock = open(at->lock, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0)
        return zn_fail(err, ZN_IO, "cannot create %.700s: %s; check its permissions", at->lock,
                       strerror(errno));
    bool installed = false;
    st = wait_for_lock(lock, entry->id, options, err);
    if (st == ZN_OK) st = zn_manifest_check(at->manifest, at->model, &installed, err);
    if (st == ZN_OK && !installed) st = install(entry, at, options, err);
    if (st == ZN_OK) remove_work_folder(at->work);
    close(lock);
    return st;
}

zn_status zn_catalog_resolve(const char *id, const zn_catalog_options *options, char **path,
                             zn_error *err) {
    static const zn_catalog_options no_options;
    *path = NULL;
    const zn_catalog_entry *entry = zn_catalog_find(id);
    if (!entry)
        return zn_fail(err, ZN_NOT_FOUND,
                       "the catalog has no model '%.200s'; try %s, or give a GGUF file", id,
                       zn_catalog_id_at(0));
    places at;
    bool installed = false;
    zn_status st = find_places(id, &at, err);
    if (st == ZN_OK) st = zn_manifest_check(at.manifest, at.model, &installed, err);
    if (st == ZN_OK && !installed) st = pull(entry, &at, options ? options : &no_options, err);
    if (st != ZN_OK) return st;
    *path = strdup(at.model);
    return *path ? ZN_OK : zn_out_of_memory(err);
}
