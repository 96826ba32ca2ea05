/* BPE's priority queue of candidate merges: a binary heap over chains of pairs. */
#include "text/tokenizer/pair_queue.h"

/* A link is in a chain, or else in the list of free links with a size of 0. */
typedef struct chain_link {
    zn_pair pair;
    uint32_t next;
} chain_link;

typedef struct front {
    uint64_t order;
    uint32_t link;
} front;

static uint64_t order_of(zn_pair pair) {
    return (uint64_t)pair.rank << 32 | pair.left;
}

static chain_link *link_at(const zn_pair_queue *queue, uint32_t number) {
    return (chain_link *)queue->links.data + (number - 1);
}

static void heap_push(zn_buffer *heap, front item) {
    size_t at = heap->size / sizeof item;
    if (!zn_buffer_extend(heap, sizeof item)) return;
    front *items = (front *)heap->data;
    for (; at > 0 && items[(at - 1) / 2].order > item.order; at = (at - 1) / 2)
        items[at] = items[(at - 1) / 2];
    items[at] = item;
}

static void replace_top(front *items, size_t count, front item) {
    size_t at = 0;
    for (size_t child = 1; child < count; child = 2 * at + 1) {
        child += child + 1 < count && items[child + 1].order < items[child].order;
        if (item.order <= items[child].order) break;
        items[at] = items[child];
        at = child;
    }
    items[at] = item;
}

/* Returns 0 when out of memory. */
static uint32_t take_link(zn_pair_queue *queue) {
    uint32_t number = queue->first_free;
    if (number)
        queue->first_free = link_at(queue, number)->next;
    else if (zn_buffer_extend(&queue->links, sizeof(chain_link)))
        number = (uint32_t)(queue->links.size / sizeof(chain_link));
    return number;
}

void zn_pair_queue_push(zn_pair_queue *queue, zn_pair pair) {
    uint32_t number = take_link(queue);
    if (!number) return;
    *link_at(queue, number) = (chain_link){pair, 0};
    /* That link may have been reused since, but any chain will do whose end comes before the pair.
     */
    uint32_t *latest = &queue->tails[(pair.rank * 0x9E3779B1u >> 24) % ZN_PAIR_TAILS];
    chain_link *tail = *latest ? link_at(queue, *latest) : NULL;
    if (tail && tail->pair.size && !tail->next && order_of(tail->pair) < order_of(pair))
        tail->next = number;
    else
        heap_push(&queue->heap, (front){order_of(pair), number});
    *latest = number;
}

bool zn_pair_queue_pop(zn_pair_queue *queue, zn_pair *best) {
    front *items = (front *)queue->heap.data;
    size_t count = queue->heap.size / sizeof *items;
    if (count == 0) return false;
    uint32_t number = items[0].link;
    const chain_link first = *link_at(queue, number);
    *link_at(queue, number) = (chain_link){.next = queue->first_free};
    queue->first_free = number;
    if (first.next) {
        replace_top(items, count, (front){order_of(link_at(queue, first.next)->pair), first.next});
    } else {
        replace_top(items, count - 1, items[count - 1]);
        zn_buffer_truncate(&queue->heap, (count - 1) * sizeof *items);
    }
    *best = first.pair;
    return true;
}

bool zn_pair_queue_failed(const zn_pair_queue *queue) {
    return queue->links.failed || queue->heap.failed;
}

void zn_pair_queue_free(zn_pair_queue *queue) {
    zn_buffer_free(&queue->links);
    zn_buffer_free(&queue->heap);
}
