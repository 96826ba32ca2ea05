/* in_place.c: zero-copy weights on unified memory. It merges the mapped file's ranges and lends
 * them to the driver. */
#include "in_place.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct zn_gpu_loan {
    const uint8_t *data;
    uint64_t bytes;
    bool needed; /* it has a matrix's rows */
    zn_gpu_address address;
} loan;

static uint64_t start_of(const loan *l) {
    return (uintptr_t)l->data;
}

static uint64_t end_of(const loan *l) {
    return start_of(l) + l->bytes;
}

static const zn_value_desc *source_of(const zn_graph *graph, const zn_gpu_slab *slab,
                                      uint32_t parity) {
    bool second = parity && slab->copy.partner != ZN_NONE;
    return graph->values[second ? slab->copy.partner : slab->copy.value];
}

/* Numbers the slab's rows without the padding of experts. Returns how many it has. */
static uint32_t number_rows(const zn_graph *graph, const zn_gpu_slab *slab,
                            zn_gpu_rows_in_place *out) {
    *out = (zn_gpu_rows_in_place){
        .first = slab->first_row, .rows = slab->rows, .shift = slab->copy.partner != ZN_NONE};
    if (!slab->copy.experts) return slab->rows;
    uint32_t padded = slab->whole_rows / slab->copy.experts;
    out->rows = zn_gpu_copy_rows(graph, slab->copy);
    out->first = slab->first_row / padded * out->rows;
    return slab->rows / padded * out->rows;
}

/* Returns the bytes that the slab has of one of its sources. */
static loan extent_of(const zn_graph *graph, const zn_gpu_slab *slab, uint32_t parity) {
    zn_gpu_rows_in_place numbers;
    uint32_t count = number_rows(graph, slab, &numbers);
    const zn_value_desc *v = source_of(graph, slab, parity);
    const uint8_t *first = zn_weight_row(v, numbers.first >> numbers.shift);
    const uint8_t *last = zn_weight_row(v, (numbers.first + count - 1) >> numbers.shift);
    return (loan){.data = first,
                  .bytes = (uint64_t)(last - first) + zn_gpu_row_bytes(v, true),
                  .needed = slab->in_place};
}

static int by_start(const void *a, const void *b) {
    return (start_of(a) > start_of(b)) - (start_of(a) < start_of(b));
}

zn_status zn_gpu_plan_loans(zn_program *p, zn_error *err) {
    if (!p->device->driver->borrow) return ZN_OK;
    zn_gpu_weights *w = &p->weights;
    loan *loans = w->loans = calloc(2 * w->count + 1, sizeof *loans);
    if (!loans) return zn_module_out_of_memory(err);
    /* The vectors are copied, but are counted in here since they fill the gaps in a file. */
    for (size_t i = 0; i < 2 * w->count; i++)
        loans[i] = extent_of(p->graph, &w->slabs[i / 2], i % 2);
    qsort(loans, 2 * w->count, sizeof *loans, by_start);

    /* No whole page lies in a smaller gap, so it is mapped. */
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), most = zn_gpu_largest_allocation(p->device);
    for (size_t i = 0, next = 0; i < 2 * w->count; i = next) {
        loan joined = loans[i];
        for (next = i + 1; next < 2 * w->count; next++) {
            uint64_t bytes = zn_max(joined.bytes, end_of(&loans[next]) - start_of(&joined));
            if (start_of(&loans[next]) >= end_of(&joined) + page ||
                bytes > zn_max(most, joined.bytes))
                break;
            joined.bytes = bytes;
            joined.needed |= loans[next].needed;
        }
        if (joined.needed) loans[w->n_loans++] = joined;
    }
    return ZN_OK;
}

uint64_t zn_gpu_loan_bytes(const zn_gpu_weights *weights) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < weights->n_loans; i++) bytes += weights->loans[i].bytes;
    return bytes;
}

static zn_gpu_rows_in_place describe(const zn_program *p, const zn_gpu_slab *slab) {
    zn_gpu_rows_in_place d;
    number_rows(p->graph, slab, &d);
    for (uint32_t parity = 0; parity < 2; parity++) {
        const zn_value_desc *v = source_of(p->graph, slab, parity);
        loan rows = extent_of(p->graph, slab, parity);
        const loan *l = p->weights.loans;
        while (start_of(l) > start_of(&rows) || end_of(l) < end_of(&rows)) l++;
        /* Row 0 may lie before the loan, and is then never read. */
        d.sources[parity].data = l->address + ((uintptr_t)v->data - start_of(l));
        d.sources[parity].row_bytes = v->row_bytes;
        d.sources[parity].band_bytes = v->band_bytes;
        d.sources[parity].band_rows = v->band_rows;
    }
    return d;
}

zn_status zn_gpu_borrow_weights(zn_program *p, zn_error *err) {
    zn_gpu_weights *w = &p->weights;
    zn_device *device = p->device;
    if (w->n_loans == 0) return ZN_OK;
    zn_status st = ZN_OK;
    for (loan *l = w->loans; st == ZN_OK && l < w->loans + w->n_loans; l++)
        st = device->driver->borrow(device->context, l->data, l->bytes, &l->address, err);
    zn_gpu_submission *submission = NULL;
    if (st == ZN_OK)
        st = zn_gpu_submission_begin(device, w->count * sizeof(zn_gpu_rows_in_place), 0,
                                     &submission, err);
    if (st != ZN_OK) return st;
    for (size_t i = 0; st == ZN_OK && i < w->count; i++) {
        if (!w->slabs[i].in_place) continue;
        zn_gpu_rows_in_place d = describe(p, &w->slabs[i]);
        uint8_t *staged = memcpy(submission->staging + i * sizeof d, &d, sizeof d);
        st = device->driver->upload(device->context, zn_gpu_slab_address(w, &w->slabs[i]), staged,
                                    sizeof d, err);
    }
    zn_ticket ticket = 0;
    return zn_gpu_submission_end(device, submission, st, &ticket, err);
}

void zn_gpu_return_loans(zn_gpu_weights *weights, zn_device *device) {
    for (size_t i = 0; i < weights->n_loans; i++)
        if (weights->loans[i].address)
            device->driver->release(device->context, weights->loans[i].address);
    free(weights->loans);
}
