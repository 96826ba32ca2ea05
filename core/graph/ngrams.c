/* Looks up hashed n-gram embeddings in the mapped file. */
#include "graph/ngrams.h"

#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

#include "quant/quant.h"
#include "zinc_platform.h"

enum { SHARE = 32 }; /* tokens, which take a thread several times as long as its start */

uint32_t zn_ngram_rows(const zn_ngram_hash *hash) {
    uint64_t end = 0;
    for (uint32_t head = 0; head < zn_ngram_heads(hash); head++)
        if (hash->offsets[head] + hash->sizes[head] > end)
            end = hash->offsets[head] + hash->sizes[head];
    return (uint32_t)end;
}

static void find_rows(const zn_ngram_table *table, const int32_t *tokens, uint32_t position,
                      const uint8_t **rows) {
    const zn_ngram_hash *h = &table->hash;
    uint64_t hash = (uint64_t)tokens[position] * h->multipliers[0];
    bool stopped = false;
    for (uint32_t back = 1, head = 0; back < h->longest; back++) {
        stopped = stopped || back > position || (uint32_t)tokens[position - back] == h->stop;
        hash ^= (stopped ? h->stop : (uint64_t)tokens[position - back]) * h->multipliers[back];
        for (; head < back * h->heads_each; head++)
            rows[head] =
                table->data + (hash % h->sizes[head] + h->offsets[head]) * table->row_bytes;
    }
}

typedef struct look_up {
    const zn_ngram_table *table;
    const int32_t *tokens;
    uint32_t first, count;
    float *out;
} look_up;

/* Asking for all the rows first lets the disk read them side by side, and only their own pages. */
static void look_up_share(void *context, size_t share) {
    const look_up *job = context;
    const zn_ngram_table *table = job->table;
    const uint8_t *rows[ZN_MAX_NGRAM_HEADS] = {0};
    size_t page = (size_t)sysconf(_SC_PAGESIZE), n_heads = zn_ngram_heads(&table->hash);
    uint32_t begin = (uint32_t)share * SHARE, left = job->count - begin;
    uint32_t end = begin + (left < SHARE ? left : SHARE);
    for (uint32_t i = begin; i < end; i++) {
        find_rows(table, job->tokens, job->first + i, rows);
        for (size_t head = 0; head < n_heads; head++) {
            size_t before = (uintptr_t)rows[head] % page;
            posix_madvise((void *)(rows[head] - before), before + table->row_bytes,
                          POSIX_MADV_WILLNEED);
        }
    }
    float *out = job->out + begin * n_heads * table->width, scale = table->scale;
    for (uint32_t i = begin; i < end; i++) {
        find_rows(table, job->tokens, job->first + i, rows);
        for (size_t head = 0; head < n_heads; head++) __builtin_prefetch(rows[head]);
        for (size_t head = 0; head < n_heads; head++, out += table->width) {
            zn_dequantize(table->type, rows[head], out, table->width);
            for (uint32_t j = 0; j < table->width && scale != 1; j++) out[j] *= scale;
        }
    }
}

void zn_ngram_look_up(const zn_ngram_table *table, const int32_t *tokens, uint32_t first,
                      uint32_t count, float *out) {
    look_up job = {table, tokens, first, count, out};
    zn_parallel((count + SHARE - 1) / SHARE, ZN_FEW_THREADS, look_up_share, &job);
}
