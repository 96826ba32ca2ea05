/* The input is a byte each for a kind of model, a prefix's length and what memory has of it, and
 * then four bytes for each harm that comes to the prefix's files in the disk cache. Whatever is
 * restored must be what was written, and with no harm all of it must be. This file stands in for
 * the store.
 */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "state/disk_read.h"
#include "support.h"

enum { PREFIX = 3, HARM = 4, MAX_HARMS = 8, PAGE_LENGTH = 4, LONGEST = 24, PAGE_BYTES = 32 };
enum { MAX_FILES = 2 * LONGEST / PAGE_LENGTH + 1 };

typedef struct {
    char text[40];
} file_name;

struct zn_store {
    zn_store_shape shape;
    zn_hash_chain chain;
    uint32_t cached, n_restored;
};

uint64_t zn_free_host_memory(void) {
    return UINT64_MAX;
}

/* A page holds the name of its block, so one that is in another's place shows. */
static zn_block_id identify(const zn_store *s, uint32_t length, uint32_t group, uint32_t page) {
    zn_block_id id;
    REQUIRE(zn_block_identify(&s->chain, length, group, page, &id));
    return id;
}

bool zn_store_import(zn_store *s, const zn_prefix_key *key, uint32_t length,
                     void **const bytes[ZN_GROUP_COUNT]) {
    (void)key;
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        uint32_t first =
            g == ZN_GROUP_FULL ? s->cached / PAGE_LENGTH : zn_first_page(&s->shape, g, length);
        for (uint32_t p = first; p < zn_end_page(&s->shape, g, length); p++)
            REQUIRE(bytes[g][p] &&
                    !memcmp(bytes[g][p], identify(s, length, g, p).name, PAGE_BYTES));
    }
    s->n_restored = length;
    return true;
}

static size_t write_blocks(const zn_store *s, zn_block_folder *folder, file_name *names) {
    size_t count = 0;
    uint32_t length = s->chain.length;
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
        folder->page_bytes[g] = PAGE_BYTES;
        for (uint32_t p = zn_first_page(&s->shape, g, length);
             p < zn_end_page(&s->shape, g, length); p++, count++) {
            zn_block_id id = identify(s, length, g, p), page = id;
            REQUIRE(zn_block_write(folder, &id, page.name, PAGE_BYTES, (struct timespec){p, 0}));
            for (size_t i = 0; i < 16; i++)
                snprintf(names[count].text + 2 * i, 3, "%02x", id.name[i]);
            memcpy(names[count].text + 32, ".kv", sizeof ".kv");
        }
    }
    return count;
}

static void remove_file(int folder, const char *name) {
    if (unlinkat(folder, name, 0) != 0) unlinkat(folder, name, AT_REMOVEDIR);
}

static void edit(int folder, const char *name, bool cuts, uint8_t at, uint8_t bits) {
    int fd = openat(folder, name, O_RDWR | O_CLOEXEC);
    if (fd < 0) return;
    uint8_t byte = 0;
    if (cuts) {
        (void)!ftruncate(fd, (off_t)at << bits % 32);
    } else if (pread(fd, &byte, 1, at) >= 0) {
        byte ^= bits;
        (void)!pwrite(fd, &byte, 1, at);
    }
    close(fd);
}

static void do_harm(int folder, const file_name *names, size_t count, const uint8_t *harm) {
    enum { FLIP, CUT, MOVE, DELETE, LINK, FOLDER, N_KINDS };
    const char *name = names[harm[1] % count].text, *other = names[harm[2] % count].text;
    int kind = harm[0] % N_KINDS;
    if (kind <= CUT) edit(folder, name, kind == CUT, harm[2], harm[3]);
    if (kind == MOVE) renameat(folder, other, folder, name);
    if (kind >= DELETE) remove_file(folder, name);
    if (kind == LINK) REQUIRE(symlinkat(other, folder, name) == 0);
    if (kind == FOLDER) REQUIRE(mkdirat(folder, name, 0700) == 0);
}

static void restore(zn_store *s, const zn_block_folder *folder) {
    _Atomic uint64_t held = 0;
    zn_disk_read *read =
        zn_disk_read_start(folder, &s->shape, &s->chain.key, s->chain.length, s->cached, &held);
    REQUIRE(read);
    zn_disk_read_finish(read, s);
    REQUIRE(held == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const int32_t tokens[LONGEST] = {1, 2, 3};
    if (size < PREFIX || size > PREFIX + HARM * MAX_HARMS) return 0;
    uint32_t length = 1 + data[1] % LONGEST;
    zn_store s = {{.page_length = PAGE_LENGTH, .window = data[0] / 2 % 8, .recurrent = data[0] % 2},
                  .cached = data[2] % length};
    const zn_embedding_span image = {.position = 5, .n_rows = 6};
    const zn_prefix_key key = {tokens, &image, .n_embeddings = data[0] / 16 % 2};
    zn_block_folder folder = {.max_bytes = 1 << 14};
    file_name names[MAX_FILES];
    REQUIRE(zn_block_folder_open(&folder, fuzz_path("cache"), NULL) == ZN_OK);
    REQUIRE(zn_hash_chain_init(&s.chain, &key, length, PAGE_LENGTH));
    REQUIRE(zn_hash_chain_link(&s.chain, &folder.fingerprint));
    size_t count = write_blocks(&s, &folder, names);
    for (size_t at = PREFIX; at + HARM <= size; at += HARM)
        do_harm(folder.fd, names, count, data + at);
    restore(&s, &folder);
    REQUIRE(size >= PREFIX + HARM || s.n_restored == length);

    /* A write trims the folder, whatever lies in it. */
    zn_block_id spare = {{0}, {0}};
    folder.allowance = 0;
    REQUIRE(zn_block_write(&folder, &(zn_block_id){{0}, {0}}, spare.name, PAGE_BYTES,
                           (struct timespec){0}));
    for (size_t i = 0; i < count; i++) remove_file(folder.fd, names[i].text);
    zn_hash_chain_clear(&s.chain);
    zn_block_folder_close(&folder);
    return 0;
}
