/* The disk cache's write-behind. */
#include "state/disk_write.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "zinc_error.h"
#include "zinc_platform.h"

#define MAX_BACKLOG 256
/* Answers wait while a batch leaves the device. One page may be larger. */
#define BATCH_BYTES (UINT64_C(16) << 20)
#define BATCH_BLOCKS 64

typedef struct prefix {
    zn_hash_chain chain;
    struct prefix *next;
} prefix;

typedef struct {
    zn_block_id id;
    uint32_t group, page;
    uint64_t offset; /* in the batch's bytes */
    struct timespec used;
} block;

struct zn_disk_writer {
    zn_block_folder *folder;
    zn_store_shape shape;
    pthread_t thread;
    bool has_thread, has_warned;

    /* The batch is the scheduler's while it is wanted, and otherwise the thread's. */
    block blocks[BATCH_BLOCKS];
    uint32_t n_blocks;
    uint8_t *bytes;
    uint64_t size, capacity;
    bool is_sound;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    prefix *first; /* which is being written */
    uint32_t n_prefixes;
    bool is_wanted, is_stopping;
    uint64_t written_bytes;
};

/* ---- The thread ---- */

static bool ask_for_batch(zn_disk_writer *w) {
    pthread_mutex_lock(&w->lock);
    w->is_wanted = true;
    while (w->is_wanted && !w->is_stopping) pthread_cond_wait(&w->changed, &w->lock);
    bool has_come = !w->is_wanted;
    pthread_mutex_unlock(&w->lock);
    return has_come && w->is_sound;
}

static bool write_block(zn_disk_writer *w, const block *b) {
    uint64_t size = w->folder->page_bytes[b->group];
    bool written = zn_block_write(w->folder, &b->id, w->bytes + b->offset, size, b->used);
    if (!written && !w->has_warned)
        zn_log(ZN_LOG_WARNING, "cache",
               "cannot write to the disk cache (%s); free some space, or lower --disk-cache",
               strerror(errno));
    w->has_warned = !written;
    pthread_mutex_lock(&w->lock);
    w->written_bytes += written ? size : 0;
    pthread_mutex_unlock(&w->lock);
    return written;
}

static bool write_batch(zn_disk_writer *w) {
    bool goes_on = w->n_blocks == 0 || ask_for_batch(w);
    for (uint32_t i = 0; goes_on && i < w->n_blocks; i++) goes_on = write_block(w, &w->blocks[i]);
    w->n_blocks = 0;
    w->size = 0;
    return goes_on;
}

static uint64_t bytes_of(const zn_disk_writer *w, uint32_t length) {
    uint64_t bytes = 0;
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++)
        bytes += (zn_end_page(&w->shape, g, length) - zn_first_page(&w->shape, g, length)) *
                 w->folder->page_bytes[g];
    return bytes;
}

/* Returns how much of a prefix is worth writing within the folder's limit. */
static uint32_t length_that_fits(const zn_disk_writer *w, uint32_t length) {
    uint64_t room = zn_block_folder_room(w->folder);
    if (bytes_of(w, length) <= room) return length;
    if (!zn_cuts_anywhere(&w->shape)) return 0;
    return room / w->folder->page_bytes[ZN_GROUP_FULL] * w->shape.page_length;
}

/* A block is of no use without those before it, so each counts as used a moment earlier than the
 * last, and a prefix is evicted from its end. */
static struct timespec moment_before(struct timespec time) {
    if (time.tv_nsec < 1000) time = (struct timespec){time.tv_sec - 1, 1000000000};
    time.tv_nsec -= 1000;
    return time;
}

static void write_prefix(zn_disk_writer *w, zn_hash_chain *chain) {
    uint32_t length = length_that_fits(w, chain->length);
    bool goes_on = length > 0 && zn_hash_chain_link(chain, &w->folder->fingerprint);
    block b = {0};
    clock_gettime(CLOCK_REALTIME, &b.used);
    for (b.group = 0; goes_on && b.group < ZN_GROUP_COUNT; b.group++) {
        uint64_t size = w->folder->page_bytes[b.group];
        for (b.page = zn_first_page(&w->shape, b.group, length);
             goes_on && b.page < zn_end_page(&w->shape, b.group, length); b.page++) {
            b.used = moment_before(b.used);
            goes_on = zn_block_identify(chain, length, b.group, b.page, &b.id);
            if (!goes_on || zn_block_touch(w->folder, &b.id, b.used)) continue;
            if (w->n_blocks == BATCH_BLOCKS || w->size + size > w->capacity)
                goes_on = write_batch(w);
            b.offset = w->size;
            w->size += size;
            w->blocks[w->n_blocks++] = b;
        }
    }
    if (!goes_on) w->n_blocks = 0;
    write_batch(w);
}

/* It needs the lock. */
static void drop_first(zn_disk_writer *w) {
    prefix *done = w->first;
    w->first = done->next;
    w->n_prefixes--;
    zn_hash_chain_clear(&done->chain);
    free(done);
}

static void *run(void *user) {
    zn_disk_writer *w = user;
    pthread_mutex_lock(&w->lock);
    while (!w->is_stopping) {
        prefix *next = w->first;
        if (!next) {
            pthread_cond_wait(&w->changed, &w->lock);
            continue;
        }
        pthread_mutex_unlock(&w->lock);
        write_prefix(w, &next->chain);
        pthread_mutex_lock(&w->lock);
        drop_first(w);
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

/* ---- The scheduler's side ---- */

zn_status zn_disk_writer_create(zn_block_folder *folder, const zn_store_shape *shape,
                                zn_disk_writer **out, zn_error *err) {
    zn_disk_writer *w = *out = malloc(sizeof *w);
    if (!w) return zn_out_of_memory(err);
    *w = (zn_disk_writer){.folder = folder,
                          .shape = *shape,
                          .capacity = BATCH_BYTES,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .changed = PTHREAD_COND_INITIALIZER};
    for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++)
        if (w->capacity < folder->page_bytes[g]) w->capacity = folder->page_bytes[g];
    /* From malloc it would stay resident in the thread's arena once the model is unloaded. */
    void *bytes =
        mmap(NULL, w->capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    w->bytes = bytes == MAP_FAILED ? NULL : bytes;
    w->has_thread = w->bytes && zn_thread_start(&w->thread, run, w) == 0;
    if (w->has_thread) return ZN_OK;
    zn_disk_writer_destroy(w);
    *out = NULL;
    return zn_out_of_memory(err);
}

void zn_disk_writer_destroy(zn_disk_writer *w) {
    if (!w) return;
    pthread_mutex_lock(&w->lock);
    w->is_stopping = true;
    pthread_cond_signal(&w->changed);
    pthread_mutex_unlock(&w->lock);
    if (w->has_thread) pthread_join(w->thread, NULL);
    while (w->first) drop_first(w);
    if (w->bytes) munmap(w->bytes, w->capacity);
    free(w);
}

void zn_disk_writer_offer(zn_disk_writer *w, const zn_prefix_key *key, uint32_t length) {
    prefix *p = calloc(1, sizeof *p);
    if (!p) return;
    bool is_copied = zn_hash_chain_init(&p->chain, key, length, w->shape.page_length);
    pthread_mutex_lock(&w->lock);
    bool is_queued = is_copied && w->n_prefixes < MAX_BACKLOG;
    prefix **link = &w->first;
    while (*link) link = &(*link)->next;
    if (is_queued) *link = p;
    w->n_prefixes += is_queued;
    pthread_cond_signal(&w->changed);
    pthread_mutex_unlock(&w->lock);
    if (is_queued) return;
    zn_hash_chain_clear(&p->chain);
    free(p);
}

bool zn_disk_writer_fill(zn_disk_writer *w, zn_store *store) {
    pthread_mutex_lock(&w->lock);
    const zn_hash_chain *chain = w->is_wanted ? &w->first->chain : NULL;
    pthread_mutex_unlock(&w->lock);
    if (!chain) return false;
    uint32_t length = length_that_fits(w, chain->length);
    zn_prefix_hit hit = zn_prefix_cache_find(zn_store_cache(store), &chain->key, length);
    w->is_sound = hit.length == length;
    for (const block *b = w->blocks; w->is_sound && b < w->blocks + w->n_blocks; b++)
        w->is_sound =
            zn_store_export(store, hit.state->pages[b->group][b->page], w->bytes + b->offset);
    return true;
}

void zn_disk_writer_deliver(zn_disk_writer *w, bool is_sound) {
    pthread_mutex_lock(&w->lock);
    w->is_sound &= is_sound;
    w->is_wanted = false;
    pthread_cond_signal(&w->changed);
    pthread_mutex_unlock(&w->lock);
}

uint32_t zn_disk_writer_backlog(zn_disk_writer *w, uint64_t *written_bytes) {
    pthread_mutex_lock(&w->lock);
    uint32_t count = w->n_prefixes;
    *written_bytes = w->written_bytes;
    pthread_mutex_unlock(&w->lock);
    return count;
}
