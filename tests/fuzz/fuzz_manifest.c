/* The input is Ollama's store of one model, as a JSON object of its files: a manifest in each
 * layout, and four blobs. A string is a file's bytes. No path may lead out of the blobs, and the
 * Modelfile may leave only values that a flag could have given. */
#include "ollama.h"
#include "support.h"

#define BLOB "blobs/sha256-"

enum { DIGITS = 64, N_BLOBS = 4 };

static void write_store(const json_t *files) {
    static const char *const folders[] = {"manifests/registry.ollama.ai/library/m",
                                          "manifests-v2/ollama.com/library/m", "blobs"};
    for (size_t i = 0; i < ZN_COUNT(folders); i++)
        REQUIRE(zn_make_dirs(fuzz_path(folders[i]), NULL) == ZN_OK);
    fuzz_write_member("manifests/registry.ollama.ai/library/m/latest", files, "manifest");
    fuzz_write_member("manifests-v2/ollama.com/library/m/v2", files, "v2");
    for (int i = 0; i < N_BLOBS; i++) {
        char name[sizeof BLOB + DIGITS];
        snprintf(name, sizeof name, BLOB "%0*d", DIGITS, i);
        fuzz_write_member(name, files, name + sizeof name - 2);
    }
}

static void check_path(const char *path) {
    const char *name = strrchr(path, '/');
    if (!name) return;
    REQUIRE(strspn(name + strlen("/sha256-"), "0123456789abcdefABCDEF") == DIGITS);
    REQUIRE(strlen(name) == strlen("/sha256-") + DIGITS);
    REQUIRE(zn_str_ends_with((zn_str){path, name - path}, "/files/blobs"));
}

static void use(const zn_catalog_entry *entry) {
    REQUIRE(zn_is_external_id(entry->id) && zn_file_exists(entry->path));
    check_path(entry->path);
    for (size_t i = 0; i < ZN_COMPANION_ROLES; i++) check_path(entry->companion_paths[i]);
    zn_settings *settings;
    zn_error err = {0};
    REQUIRE(zn_settings_create(&settings, NULL) == ZN_OK);
    fuzz_succeeds(zn_catalog_apply(entry, settings, &err), &err);
    fuzz_check_settings(settings);
    zn_settings_destroy(settings);
    fuzz_succeeds(zn_ollama_add_adapters(entry, fuzz_model_at(0)->model, &err), &err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    zn_log_set_level(ZN_LOG_ERROR);
    json_t *files = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    if (!files) return 0;
    write_store(files);
    json_decref(files);
    const char *folder = getenv("ZINC_FUZZ_FILES");
    REQUIRE(folder && setenv("OLLAMA_MODELS", folder, 1) == 0);
    zn_external_scan scan = {.only = size % 2 ? "m" : NULL, .stem = size % 2 ? "m" : NULL};
    zn_ollama_find(&scan);
    REQUIRE(!scan.found.failed);
    const zn_catalog_entry *entries = (const zn_catalog_entry *)scan.found.data;
    for (size_t i = 0; i < scan.found.size / sizeof *entries; i++) use(&entries[i]);
    zn_buffer_free(&scan.found);
    return 0;
}
