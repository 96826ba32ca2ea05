#include "support.h"

#include <fcntl.h>
#include <unistd.h>

enum { N_MODELS = 5 };

void fuzz_fail(const char *file, int line, const char *claim) {
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, claim);
    abort();
}

bool fuzz_succeeds(zn_status st, zn_error *err) {
    REQUIRE(st != ZN_NO_MEMORY);
    REQUIRE(st == ZN_OK || err->message[0]);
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

const fuzz_model *fuzz_model_at(uint64_t number) {
    static fuzz_model models[N_MODELS];
    fuzz_model *m = &models[number % N_MODELS];
    if (m->codec) return m;
    char name[32];
    snprintf(name, sizeof name, "format-%d.gguf", (int)(number % N_MODELS));
    REQUIRE(zn_model_open(fuzz_path(name), &m->model, NULL) == ZN_OK);
    REQUIRE(zn_codec_open(m->model, &m->codec, NULL) == ZN_OK);
    REQUIRE(zn_chat_template_open(m->codec, &m->template, NULL) == ZN_OK);
    return m;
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
