/* state.c: the memory of the paged KV cache and of recurrent states. It sizes the pool, copies
 * pages (for copy-on-write), and swaps them to and from the host. */
#include "plan.h"

void zn_gpu_state_release(zn_program *p) {
    zn_gpu_drop_plans(p);
    zn_gpu_heap_release(&p->state_heap, p->device);
}

zn_status zn_gpu_state_resize(zn_program *p, const uint32_t *page_counts, zn_error *err) {
    zn_device *device = p->device;
    zn_status st = zn_gpu_queue_drain(device, err);
    if (st != ZN_OK) return st;
    zn_gpu_state_release(p);
    for (uint32_t v = 0; st == ZN_OK && v < p->graph->n_values; v++) {
        zn_gpu_state *state = &p->states[v];
        uint64_t bytes =
            state->page_bytes ? state->page_bytes * page_counts[p->graph->values[v]->group] : 0;
        if (bytes > 0) st = zn_gpu_heap_reserve(&p->state_heap, device, bytes, &state->place, err);
    }
    if (st == ZN_OK) st = zn_gpu_heap_allocate(&p->state_heap, device, err);
    if (st != ZN_OK) zn_gpu_state_release(p);
    for (uint32_t i = 0; i < p->graph->n_groups; i++)
        p->page_counts[i] = st == ZN_OK ? page_counts[i] : 0;
    return st;
}

static zn_status check_page(const zn_program *p, uint32_t group, uint32_t page, zn_error *err) {
    if (group < p->graph->n_groups && page < p->page_counts[group]) return ZN_OK;
    return zn_fail(err, ZN_BAD_ARGUMENT, "state group %u has no page %u", group, page);
}

/* Returns the bytes that one of the graph's values has in each page of the group. */
static uint64_t bytes_in_page(const zn_program *p, uint32_t group, uint32_t value) {
    return p->graph->values[value]->group == group ? p->states[value].page_bytes : 0;
}

zn_status zn_gpu_state_copy(zn_program *p, uint32_t group, const uint32_t *pairs, uint32_t n_pairs,
                            zn_ticket *ticket, zn_error *err) {
    zn_device *device = p->device;
    for (uint32_t i = 0; i < 2 * n_pairs; i++)
        if (check_page(p, group, pairs[i], err) != ZN_OK) return ZN_BAD_ARGUMENT;
    zn_gpu_submission *submission = NULL;
    zn_status st = zn_gpu_submission_begin(device, 0, 0, &submission, err);
    if (st != ZN_OK) return st;
    for (uint32_t v = 0; v < p->graph->n_values; v++) {
        uint64_t bytes = bytes_in_page(p, group, v);
        if (bytes == 0) continue;
        zn_gpu_address base = zn_gpu_heap_address(&p->state_heap, p->states[v].place);
        for (size_t i = 0; st == ZN_OK && i < n_pairs; i++)
            st = device->driver->copy(device->context, base + pairs[2 * i + 1] * bytes,
                                      base + pairs[2 * i] * bytes, bytes, err);
    }
    return zn_gpu_submission_end(device, submission, st, ticket, err);
}

/* Saves a page to dst, or else loads it from src. Its values lie one after another there. */
static zn_status move_page(zn_program *p, uint32_t group, uint32_t page, void *dst, const void *src,
                           zn_ticket *ticket, zn_error *err) {
    zn_device *device = p->device;
    uint64_t total = 0;
    for (uint32_t v = 0; v < p->graph->n_values; v++) total += bytes_in_page(p, group, v);
    zn_gpu_submission *submission = NULL;
    zn_status st = check_page(p, group, page, err);
    if (st == ZN_OK) st = zn_gpu_submission_begin(device, total, 1, &submission, err);
    if (st != ZN_OK) return st;
    if (dst && total)
        submission->deliveries[submission->n_deliveries++] = (zn_gpu_delivery){dst, 0, total};
    if (src && total) zn_gpu_copy_staged(device, submission->staging, src, total);

    uint8_t *staged = submission->staging;
    for (uint32_t v = 0; st == ZN_OK && v < p->graph->n_values; v++) {
        uint64_t bytes = bytes_in_page(p, group, v);
        if (bytes == 0) continue;
        zn_gpu_address at = zn_gpu_heap_address(&p->state_heap, p->states[v].place) + page * bytes;
        st = dst ? device->driver->download(device->context, staged, at, bytes, err)
                 : device->driver->upload(device->context, at, staged, bytes, err);
        staged += bytes;
    }
    return zn_gpu_submission_end(device, submission, st, ticket, err);
}

zn_status zn_gpu_state_save(zn_program *p, uint32_t group, uint32_t page, void *dst,
                            zn_ticket *ticket, zn_error *err) {
    return move_page(p, group, page, dst, NULL, ticket, err);
}

zn_status zn_gpu_state_load(zn_program *p, uint32_t group, uint32_t page, const void *src,
                            zn_ticket *ticket, zn_error *err) {
    return move_page(p, group, page, NULL, src, ticket, err);
}
