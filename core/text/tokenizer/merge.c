/* merge.c: the merging loop of every algorithm. Symbols are linked and candidate pairs wait in a
 * heap, so one huge word costs n log n. */
#include "text/tokenizer/tokenizer.h"

#define NO_SYMBOL UINT32_MAX

typedef struct candidate {
    uint64_t order; /* the rank, then the left symbol's index */
    uint32_t size;  /* of both symbols when queued; it differs once either has grown */
    int32_t joined;
} candidate;

static void heap_push(zn_buffer *heap, candidate item) {
    size_t at = heap->size / sizeof item;
    if (!zn_buffer_extend(heap, sizeof item)) return;
    candidate *items = (candidate *)heap->data;
    for (; at > 0 && items[(at - 1) / 2].order > item.order; at = (at - 1) / 2)
        items[at] = items[(at - 1) / 2];
    items[at] = item;
}

static candidate heap_pop(zn_buffer *heap) {
    candidate *items = (candidate *)heap->data;
    size_t count = heap->size / sizeof *items - 1;
    candidate best = items[0], moved = items[count];
    size_t at = 0;
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && items[child + 1].order < items[child].order;
        if (moved.order <= items[child].order) break;
        items[at] = items[child];
        at = child;
    }
    items[at] = moved;
    zn_buffer_truncate(heap, count * sizeof *items);
    return best;
}

static void queue_pair(zn_encoder *encoder, const char *word, uint32_t index) {
    const zn_symbol *symbols = (const zn_symbol *)encoder->symbols.data;
    if (index == NO_SYMBOL || symbols[index].next == NO_SYMBOL) return;
    const zn_symbol *left = &symbols[index], *right = &symbols[left->next];
    zn_merge merge;
    if (!encoder->vocab->algorithm->pair(encoder->vocab, word, left, right, &merge)) return;
    uint64_t order = (uint64_t)merge.rank << 32 | index;
    heap_push(&encoder->heap, (candidate){order, left->size + right->size, merge.joined});
}

static void join_best(zn_encoder *encoder, const char *word) {
    zn_symbol *symbols = (zn_symbol *)encoder->symbols.data;
    candidate best = heap_pop(&encoder->heap);
    uint32_t index = (uint32_t)best.order;
    zn_symbol *left = &symbols[index];
    if (left->size == 0 || left->next == NO_SYMBOL) return;
    zn_symbol *right = &symbols[left->next];
    if (left->size + right->size != best.size) return;
    left->id = best.joined;
    left->size = best.size;
    left->next = right->next;
    right->size = 0;
    if (left->next != NO_SYMBOL) symbols[left->next].previous = index;
    queue_pair(encoder, word, left->previous);
    queue_pair(encoder, word, index);
}

static void emit_bytes(zn_encoder *encoder, const char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) {
        int32_t id = encoder->vocab->byte_tokens[(uint8_t)bytes[i]];
        if (id == ZN_NO_TOKEN) {
            zn_encoder_emit(encoder, encoder->vocab->unknown);
            return;
        }
        zn_encoder_emit(encoder, id);
    }
}

void zn_encoder_emit(zn_encoder *encoder, int32_t id) {
    if (id != ZN_NO_TOKEN && !zn_token_list_push(encoder->out, id)) encoder->failed = true;
}

void zn_encoder_add_symbol(zn_encoder *encoder, int32_t id, size_t start, size_t size) {
    uint32_t index = (uint32_t)(encoder->symbols.size / sizeof(zn_symbol));
    zn_symbol *symbol = zn_buffer_extend(&encoder->symbols, sizeof *symbol);
    if (!symbol) return;
    *symbol = (zn_symbol){id, (uint32_t)start, (uint32_t)size, NO_SYMBOL, NO_SYMBOL};
    if (index == 0) return;
    symbol->previous = index - 1;
    symbol[-1].next = index;
}

void zn_encoder_merge(zn_encoder *encoder, const char *word) {
    const zn_symbol *symbols = (const zn_symbol *)encoder->symbols.data;
    size_t count = encoder->symbols.size / sizeof *symbols;
    for (uint32_t i = 0; i < count; i++) queue_pair(encoder, word, i);
    while (encoder->heap.size) join_best(encoder, word);
    for (size_t i = 0; i < count; i++) {
        if (symbols[i].size == 0) continue;
        if (symbols[i].id == ZN_NO_TOKEN)
            emit_bytes(encoder, word + symbols[i].start, symbols[i].size);
        else
            zn_encoder_emit(encoder, symbols[i].id);
    }
    zn_buffer_truncate(&encoder->symbols, 0);
    if (encoder->symbols.failed || encoder->heap.failed) encoder->failed = true;
}
