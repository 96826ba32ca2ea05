/* ollama.c: finds Ollama's models. manifests/HOST/OWNER/NAME/TAG lists a model's layers by media
 * type, and each layer is the file blobs/sha256-HEX. Newer releases use manifests-v2, where a name
 * may also stand for a list of manifests, one for each runner. */
#include "ollama.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "definitions.h"
#include "names.h"
#include "walk.h"
#include "zinc_error.h"
#include "zinc_file.h"

#define MEDIA_TYPE "application/vnd.ollama.image."
#define DIGEST_PREFIX "sha256:"
#define SERVICE_FOLDER "/usr/share/ollama/.ollama/models"

enum { NAME_PARTS = 4 };

/* A name leaves out the first of these that its path starts with. */
static const char *const usual_starts[] = {
    "ollama.com/library/", "ollama.com/", "registry.ollama.ai/library/", "registry.ollama.ai/", ""};

static zn_status read_json(const char *path, json_t **manifest, zn_error *err) {
    zn_buffer text = {0};
    *manifest = NULL;
    zn_status st =
        zn_file_read_text(path, (zn_text_options){.max_mib = ZN_OLLAMA_MAX_MIB}, &text, err);
    if (st == ZN_OK)
        st = zn_json_parse(zn_buffer_str(&text).data, text.size, 0, manifest, NULL, err);
    zn_buffer_free(&text);
    if (st != ZN_OK || *manifest) return st;
    return zn_fail(err, ZN_BAD_FILE, "%.700s is damaged; pull the model again in Ollama", path);
}

/* The store's root is the manifest's path less manifests/HOST/OWNER/NAME/TAG. */
static zn_status blob_path(const char *manifest_path, const char *digest, char out[ZN_PATH_MAX],
                           zn_error *err) {
    size_t size = strlen(manifest_path);
    for (int slashes = 0; size > 0 && slashes <= NAME_PARTS;)
        slashes += manifest_path[--size] == '/';
    return zn_path_format(out, err, "%.*s/blobs/sha256-%s", (int)size, manifest_path, digest);
}

/* Returns the SHA-256 of the blob that a layer or a listed manifest stands for, or NULL. */
static const char *digest_of(const json_t *descriptor) {
    const char *digest = zn_text_at(descriptor, "digest");
    if (!zn_str_starts_with(zn_str_of(digest), DIGEST_PREFIX)) return NULL;
    return zn_is_hex(digest + strlen(DIGEST_PREFIX), 64) ? digest + strlen(DIGEST_PREFIX) : NULL;
}

static const char *find_layer(const json_t *manifest, const char *kind) {
    const json_t *layers = json_object_get(manifest, "layers");
    char type[64];
    snprintf(type, sizeof type, MEDIA_TYPE "%s", kind);
    for (size_t i = 0; i < json_array_size(layers); i++)
        if (zn_json_is(json_array_get(layers, i), "mediaType", type))
            return digest_of(json_array_get(layers, i));
    return NULL;
}

/* Of a list, it takes a GGUF manifest that has been pulled. That for llama.cpp is the best, since
 * its file is as published. */
static zn_status read_manifest(const char *path, json_t **manifest, zn_error *err) {
    zn_status st = read_json(path, manifest, err);
    const json_t *listed = json_object_get(*manifest, "manifests");
    char best[ZN_PATH_MAX] = "", blob[ZN_PATH_MAX];
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const json_t *item = json_array_get(listed, i);
        if (zn_json_is(item, "format", "gguf") && digest_of(item) &&
            blob_path(path, digest_of(item), blob, NULL) == ZN_OK && zn_file_exists(blob) &&
            (!*best || zn_json_is(item, "runner", "llamacpp")))
            ZN_COPY(best, blob);
    }
    if (!*best) return st;
    json_decref(*manifest);
    return read_json(best, manifest, err);
}

/* Adds the layer's size to the entry's, and returns false if its blob is not there. */
static bool add_layer(const json_t *manifest, const char *kind, zn_catalog_entry *entry,
                      char path[ZN_PATH_MAX]) {
    const char *digest = find_layer(manifest, kind);
    struct stat info;
    if (!digest || blob_path(entry->ollama_manifest, digest, path, NULL) != ZN_OK ||
        stat(path, &info) != 0) {
        *path = '\0';
        return false;
    }
    entry->size_bytes += (uint64_t)info.st_size;
    return true;
}

/* Turns HOST/OWNER/NAME/TAG into HOST/OWNER/NAME:TAG, less Ollama's own host and owner. */
static bool make_name(const char *relative, char name[ZN_CATALOG_ID_MAX]) {
    int parts = 1;
    for (const char *at = relative; *at; at++) parts += *at == '/';
    const char *const *start = usual_starts;
    while (!zn_str_starts_with(zn_str_of(relative), *start)) start++;
    relative += strlen(*start);
    if (parts != NAME_PARTS || !zn_copy_text(name, ZN_CATALOG_ID_MAX, relative)) return false;
    *strrchr(name, '/') = ':';
    return true;
}

/* A manifest with no model layer is of a model in Ollama's cloud, or in another format than GGUF.
 */
static void add_model(void *user, const zn_walked_file *file) {
    zn_external_scan *scan = user;
    char name[ZN_CATALOG_ID_MAX];
    zn_catalog_entry entry;
    if (!make_name(file->relative, name) || !zn_external_begin(scan, name, "Ollama", &entry))
        return;
    ZN_COPY(entry.ollama_manifest, file->path);
    json_t *manifest;
    zn_error cause;
    zn_status st = read_manifest(file->path, &manifest, &cause);
    scan->found.failed |= st == ZN_NO_MEMORY;
    /* Only a model that was asked for by name is worth a warning. */
    if (st != ZN_OK && scan->stem)
        zn_log(ZN_LOG_WARNING, "catalog", "Ollama's %s is not used: %s", entry.id, cause.message);
    if (add_layer(manifest, "model", &entry, entry.path)) {
        ZN_COPY(entry.sha256, find_layer(manifest, "model"));
        add_layer(manifest, "projector", &entry, entry.companion_paths[ZN_COMPANION_PROJECTOR]);
        add_layer(manifest, "adapter", &entry, entry.companion_paths[ZN_COMPANION_ADAPTER]);
        zn_buffer_append(&scan->found, &entry, sizeof entry);
    }
    json_decref(manifest);
}

static void find_in_layout(zn_external_scan *scan, const char *root) {
    char folder[ZN_PATH_MAX];
    if (!scan->stem) zn_walk(root, add_model, scan);
    for (size_t i = 0; scan->stem && i < ZN_COUNT(usual_starts); i++)
        if (zn_path_format(folder, NULL, "%s%s", usual_starts[i], scan->stem) == ZN_OK)
            zn_walk_within(root, folder, add_model, scan);
}

static void find_under(zn_external_scan *scan, const char *start, const char *rest) {
    static const char *const layouts[] = {"manifests-v2", "manifests"};
    char root[ZN_PATH_MAX];
    for (size_t i = 0; start && i < ZN_COUNT(layouts); i++)
        if (zn_path_format(root, NULL, "%s%s/%s", start, rest, layouts[i]) == ZN_OK)
            find_in_layout(scan, root);
}

void zn_ollama_find(zn_external_scan *scan) {
    const char *chosen = getenv("OLLAMA_MODELS");
    if (chosen && *chosen) {
        find_under(scan, chosen, "");
        return;
    }
    find_under(scan, getenv("HOME"), "/.ollama/models");
    find_under(scan, SERVICE_FOLDER, "");
}

zn_status zn_ollama_layer(const zn_catalog_entry *entry, const char *kind, char path[ZN_PATH_MAX],
                          zn_error *err) {
    json_t *manifest;
    *path = '\0';
    zn_status st = read_manifest(entry->ollama_manifest, &manifest, err);
    const char *digest = find_layer(manifest, kind);
    if (digest) st = blob_path(entry->ollama_manifest, digest, path, err);
    json_decref(manifest);
    return st;
}

zn_status zn_ollama_add_adapters(const zn_catalog_entry *entry, zn_model *model, zn_error *err) {
    json_t *manifest;
    zn_status st = read_manifest(entry->ollama_manifest, &manifest, err);
    const json_t *layers = json_object_get(manifest, "layers");
    for (size_t i = 0; st == ZN_OK && i < json_array_size(layers); i++) {
        const json_t *layer = json_array_get(layers, i);
        if (!zn_json_is(layer, "mediaType", MEDIA_TYPE "adapter")) continue;
        char path[ZN_PATH_MAX];
        st = blob_path(entry->ollama_manifest, digest_of(layer) ? digest_of(layer) : "", path, err);
        if (st == ZN_OK) st = zn_model_add_adapter(model, zn_str_of(path), 1, err);
    }
    json_decref(manifest);
    return st;
}
