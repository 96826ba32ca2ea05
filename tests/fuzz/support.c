#include "support.h"

#include <fcntl.h>
#include <unistd.h>

enum { MAX_MODELS = 32 };

void fuzz_fail(const char *file, int line, const char *claim) {
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, claim);
    abort();
}

bool fuzz_succeeds(zn_status st, zn_error *err) {
    REQUIRE(st != ZN_NO_MEMORY);
    REQUIRE(st == ZN_OK || err->message[0]);
    if (st != ZN_OK && getenv("ZINC_FUZZ_REFUSALS")) fprintf(stderr, "refused: %s\n", err->message);
    err->message[0] = '\0';
    return st == ZN_OK;
}

const char *fuzz_path(const char *name) {
    static char path[ZN_PATH_MAX];
    const char *folder = getenv("ZINC_FUZZ_FILES");
    REQUIRE(folder && zn_path_format(path, NULL, "%s/%s", folder, name) == ZN_OK);
    return path;
}

const char *fuzz_write(const char *name, zn_str bytes, size_t n_zeros) {
    const char *path = fuzz_path(name);
    unlink(path); /* some file systems flush a file that is cut to nothing and written again */
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    REQUIRE(fd >= 0 && write(fd, bytes.data, bytes.size) == (ssize_t)bytes.size);
    REQUIRE(ftruncate(fd, bytes.size + n_zeros) == 0 && close(fd) == 0);
    return path;
}

void fuzz_write_member(const char *name, const json_t *files, const char *key) {
    const json_t *content = json_object_get(files, key);
    if (!content) {
        unlink(fuzz_path(name));
    } else if (json_is_string(content)) {
        fuzz_write(name, (zn_str){json_string_value(content), json_string_length(content)}, 0);
    } else {
        char *text = json_dumps(content, JSON_COMPACT | JSON_ENCODE_ANY);
        fuzz_write(name, zn_str_of(text), 0);
        free(text);
    }
}

void fuzz_check_settings(const zn_settings *settings) {
    zn_settings *fresh;
    REQUIRE(zn_settings_create(&fresh, NULL) == ZN_OK);
    for (zn_setting id = 0; id < ZN_SETTING_COUNT; id++) {
        if (!zn_settings_given(settings, id)) continue;
        const zn_setting_info *info = zn_setting_describe(id);
        const char *text = zn_settings_text(settings, id);
        double number = zn_settings_real(settings, id);
        REQUIRE(zn_settings_set(fresh, info->key, text, ZN_FROM_FLAG, NULL) == ZN_OK);
        REQUIRE(zn_settings_integer(fresh, id) == zn_settings_integer(settings, id));
        if (info->type == ZN_SETTING_INTEGER || info->type == ZN_SETTING_REAL)
            REQUIRE(number >= info->min && number <= info->max);
        int64_t items[ZN_MAX_LIST];
        if (info->type == ZN_SETTING_LIST) REQUIRE(zn_settings_list(settings, id, items) > 0);
    }
    zn_settings_destroy(fresh);
}

bool fuzz_is_utf8(zn_str text) {
    json_t *string = json_stringn(text.data ? text.data : "", text.size);
    bool valid = string != NULL;
    json_decref(string);
    return valid;
}

uint32_t fuzz_draw(uint64_t *state, uint32_t n) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*state >> 33) % n;
}

static const char *model_path(const char *prefix, uint32_t number) {
    char name[48];
    snprintf(name, sizeof name, "%smodel-%u.gguf", prefix, number);
    return fuzz_path(name);
}

const fuzz_model *fuzz_model_at(uint64_t choice) {
    static fuzz_model models[MAX_MODELS];
    static uint32_t count;
    if (count == 0)
        while (zn_file_exists(model_path("", count))) count++;
    REQUIRE(count > 0 && count <= MAX_MODELS);
    uint32_t number = choice % count;
    fuzz_model *m = &models[number];
    if (m->codec) return m;
    REQUIRE(zn_model_open(model_path("", number), &m->model, NULL) == ZN_OK);
    REQUIRE(zn_codec_open(m->model, &m->codec, NULL) == ZN_OK);
    REQUIRE(zn_chat_template_open(m->codec, &m->template, NULL) == ZN_OK);
    const char *projector = model_path("mmproj-", number);
    const zn_projector_options options = {.named = zn_file_exists(projector) ? projector : "none"};
    REQUIRE(zn_projector_open(m->model, m->codec, &options, &m->projector, NULL) == ZN_OK);
    return m;
}

/* ---- The catalog links to these two, and no parser calls them ---- */

zn_status zn_backend_best(const zn_settings *settings, zn_backend_report *report, uint32_t *device,
                          zn_error *err) {
    (void)settings, (void)report, (void)device, (void)err;
    abort();
}

uint64_t zn_backend_capacity(const zn_settings *settings, const zn_backend_report *report) {
    (void)settings, (void)report;
    abort();
}

/* ---- What the linker puts in place of these calls ----
 * AddressSanitizer does not know where a mapping ends, so each is copied to the heap. */

/* NOLINTBEGIN(bugprone-reserved-identifier) */
zn_status __real_zn_file_map(const char *path, zn_mapping *out, zn_error *err);
void __real_zn_file_unmap(zn_mapping *mapping);

zn_status __wrap_zn_file_map(const char *path, zn_mapping *out, zn_error *err) {
    zn_mapping mapped;
    zn_status st = __real_zn_file_map(path, &mapped, err);
    *out = mapped;
    if (!mapped.data) return st;
    void *copy = malloc(mapped.size);
    REQUIRE(copy);
    out->data = memcpy(copy, mapped.data, mapped.size);
    __real_zn_file_unmap(&mapped);
    return st;
}

void __wrap_zn_file_unmap(zn_mapping *mapping) {
    free((void *)mapping->data);
    *mapping = (zn_mapping){0};
}

void __wrap_zn_mapping_evict(const zn_mapping *mapping, const void *data, uint64_t size) {
    (void)mapping, (void)data, (void)size;
}

int __wrap_fsync(int fd) {
    (void)fd;
    return 0;
}

/* So that a run can be repeated. */
int __wrap_getentropy(void *bytes, size_t size) {
    memset(bytes, 0x5a, size);
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier) */
