/* hub_cache.c: finds snapshots and blobs in the Hugging Face cache (HF_HUB_CACHE). */
#include "hub_cache.h"

#include <dirent.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "names.h"
#include "zinc_file.h"

enum { MAX_DEPTH = 4 };

static bool repo_path(const zn_repo *repo, const char *kind, const char *relative,
                      char out[ZN_PATH_MAX]) {
    char standard[ZN_PATH_MAX];
    const char *root = getenv("HF_HUB_CACHE");
    if (!root || !*root) root = zn_hub_home("hub", standard, NULL) == ZN_OK ? standard : NULL;
    int owner = (int)strcspn(repo->name, "/");
    return root && zn_path_format(out, NULL, "%s/models--%.*s--%s/%s/%s", root, owner, repo->name,
                                  repo->name + owner + 1, kind, relative) == ZN_OK;
}

/* A snapshot's file is a link to a blob that is named after its digest, or else a copy. Only that
 * one link is read: the blob may link on to a shared one, whose name is a hash of another kind. */
static void add_file(zn_repo *repo, const char *path, size_t root_size, uint64_t size) {
    char target[ZN_PATH_MAX];
    ssize_t length = readlink(path, target, sizeof target - 1);
    target[length > 0 ? length : 0] = '\0';
    const char *slash = strrchr(target, '/');
    zn_repo_add(repo, path + root_size + 1, slash ? slash + 1 : "", size);
}

static void add_folder(zn_repo *repo, const char *folder, size_t root_size, int depth) {
    DIR *items = depth < MAX_DEPTH ? opendir(folder) : NULL;
    if (!items) return;
    for (const struct dirent *item; (item = readdir(items)) != NULL;) {
        char path[ZN_PATH_MAX];
        struct stat info;
        if (item->d_name[0] == '.' ||
            zn_path_format(path, NULL, "%s/%s", folder, item->d_name) != ZN_OK ||
            stat(path, &info) != 0)
            continue;
        if (S_ISDIR(info.st_mode)) add_folder(repo, path, root_size, depth + 1);
        if (S_ISREG(info.st_mode)) add_file(repo, path, root_size, (uint64_t)info.st_size);
    }
    closedir(items);
}

bool zn_hub_cache_list(zn_repo *repo) {
    char path[ZN_PATH_MAX], commit[sizeof repo->revision];
    zn_buffer text = {0};
    ZN_COPY(commit, repo->revision);
    if (repo_path(repo, "refs", repo->revision, path) && zn_file_read(path, &text, NULL) == ZN_OK)
        snprintf(commit, sizeof commit, "%.40s", zn_buffer_str(&text).data);
    zn_buffer_free(&text);
    if (!zn_is_hex(commit, 40) || !repo_path(repo, "snapshots", commit, path) ||
        !zn_file_exists(path))
        return false;
    ZN_COPY(repo->revision, commit);
    zn_buffer_truncate(&repo->files, 0);
    add_folder(repo, path, strlen(path), 0);
    repo->listed = repo->local = true;
    return true;
}

static bool is_like(const char *path, const zn_repo_file *file, char real[ZN_PATH_MAX]) {
    struct stat info;
    return realpath(path, real) && stat(real, &info) == 0 && S_ISREG(info.st_mode) &&
           (uint64_t)info.st_size == file->size;
}

bool zn_hub_cache_find(const zn_repo *repo, const zn_repo_file *file, char out[ZN_PATH_MAX]) {
    char path[ZN_PATH_MAX], relative[ZN_PATH_MAX];
    if (*file->digest && repo_path(repo, "blobs", file->digest, path) && is_like(path, file, out))
        return true;
    return zn_path_format(relative, NULL, "%s/%s", repo->revision, file->path) == ZN_OK &&
           repo_path(repo, "snapshots", relative, path) && is_like(path, file, out);
}
