#include "manifest.h"

#include <jansson.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

#include "base/digest.h"
#include "base/error.h"
#include "base/file.h"

enum { FORMAT_VERSION = 1 };

zn_status zn_manifest_write(const char *path, const zn_catalog_entry *entry, const char *model_path,
                            zn_error *err) {
    zn_mapping model;
    char sha256[ZN_SHA256_HEX];
    zn_status st = zn_file_map(model_path, &model, err);
    if (st == ZN_OK) st = zn_sha256(model.data, model.size, sha256, err);
    json_int_t size = (json_int_t)model.size;
    zn_file_unmap(&model);
    if (st != ZN_OK) return st;
    /* The address is the publisher's: a mirror's may hold a password. */
    json_t *manifest = json_pack(
        "{si ss ss sI sI sI ss ss+++ ss}", "format_version", FORMAT_VERSION, "id", entry->id,
        "display_name", entry->display_name, "installed_at_unix", (json_int_t)time(NULL),
        "size_bytes", size, "required_vram_bytes", (json_int_t)entry->vram_bytes, "sha256", sha256,
        "download_url", "https://huggingface.co/", entry->repository, "/tree/", entry->revision,
        "converted_to", entry->type);
    char *text = json_dumps(manifest, JSON_INDENT(2));
    st = text ? zn_file_write(path, text, strlen(text), err) : zn_out_of_memory(err);
    free(text);
    json_decref(manifest);
    return st;
}

zn_status zn_manifest_check(const char *path, const char *model_path, bool *installed,
                            zn_error *err) {
    json_t *manifest = json_load_file(path, 0, NULL);
    json_int_t version = json_integer_value(json_object_get(manifest, "format_version"));
    json_int_t size = json_integer_value(json_object_get(manifest, "size_bytes"));
    json_decref(manifest);
    struct stat info;
    *installed = zn_file_exists(model_path) && lstat(model_path, &info) == 0 &&
                 (S_ISLNK(info.st_mode) || size == 0 || size == info.st_size);
    if (version <= FORMAT_VERSION) return ZN_OK;
    return zn_fail(err, ZN_UNSUPPORTED,
                   "%.700s has format version %lld, from a later zinc; upgrade zinc or delete that "
                   "folder",
                   path, version);
}
