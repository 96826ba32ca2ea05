/* program.c: creates, runs and destroys programs, and owns their state. */
#include "program.h"

#include <stdlib.h>
#include <string.h>

#include "in_place.h"
#include "plan.h"
#include "pool.h"
#include "upload.h"

/* Carrying this much padding costs less than another copy. */
enum { LARGEST_GAP = 16 << 10 };
/* What a driver may take for code, recordings and the rounding of allocations. */
enum { DRIVER_ALLOWANCE = 128 << 20 };

static void release_state(zn_program *p) {
    zn_gpu_drop_plans(p);
    zn_gpu_heap_release(&p->state_heap, p->device);
}

void zn_gpu_program_destroy(zn_program *p) {
    if (!p) return;
    if (p->scratch) zn_gpu_queue_drain(p->device, NULL);
    release_state(p);
    for (zn_gpu_segment *s = p->segments; s < p->segments + p->n_segments; s++) {
        free(s->ops);
        free(s->offsets);
        free(s->inputs_by_offset);
        free(s->produces);
        free(s->keyed_with);
    }
    if (p->scratch) p->device->driver->release(p->device->context, p->scratch);
    zn_gpu_weights_release(&p->weights, p->device);
    zn_pool_destroy(p->copiers);
    free(p->segments);
    free(p->page_counts);
    free(p->states);
    free(p);
}

zn_status zn_gpu_plan_program(zn_device *device, const zn_program_desc *desc, zn_program **out,
                              zn_error *err) {
    zn_program *p = *out = calloc(1, sizeof *p);
    if (!p) return zn_module_out_of_memory(err);
    p->device = device;
    uint64_t workspace_bytes = 0;
    zn_status st = zn_gpu_lay_out(p, desc, err);
    if (st == ZN_OK) st = zn_gpu_plan_loans(p, err);
    if (st == ZN_OK) st = zn_gpu_measure_workspace(p, &workspace_bytes, err);
    p->staging_offset = zn_round_up(p->workspace_offset + workspace_bytes, ZN_GPU_ALIGNMENT);
    p->staging_bytes = zn_gpu_staging_bytes(p, true);
    /* The other weights pass through scratch before any run needs it. */
    p->scratch_bytes = zn_max(p->staging_offset + p->staging_bytes, zn_gpu_staging_bytes(p, false));
    return st;
}

zn_status zn_gpu_program_measure(zn_device *device, const zn_program_desc *desc,
                                 zn_program_sizes *sizes, zn_error *err) {
    zn_program *p = NULL;
    zn_status st = zn_gpu_plan_program(device, desc, &p, err);
    if (st == ZN_OK) {
        sizes->weight_bytes = p->weights.heap.bytes + zn_gpu_loan_bytes(&p->weights);
        sizes->scratch_bytes = p->scratch_bytes + p->weights.region.bytes;
        if (sizes->size >= ZN_END_OF(zn_program_sizes, spare_bytes))
            sizes->spare_bytes = DRIVER_ALLOWANCE;
        for (uint32_t i = 0; i < p->graph->n_groups; i++) sizes->page_bytes[i] = 0;
        for (uint32_t v = 0; v < p->graph->n_values; v++)
            if (p->states[v].page_bytes)
                sizes->page_bytes[p->graph->values[v]->group] += p->states[v].page_bytes;
    }
    zn_gpu_program_destroy(p);
    return st;
}

zn_status zn_gpu_program_create(zn_device *device, const zn_program_desc *desc, zn_program **out,
                                zn_error *err) {
    const zn_gpu_driver *driver = device->driver;
    zn_program *p = *out = NULL;
    zn_status st = zn_gpu_plan_program(device, desc, &p, err);
    if (st == ZN_OK && !device->host->progress("compiling kernels", 0, 1))
        st = zn_fail(err, ZN_CANCELLED, "loading was cancelled");
    if (st == ZN_OK) st = zn_gpu_compile_ahead(p, err);
    if (st == ZN_OK) device->host->progress("compiling kernels", 1, 1);
    if (st == ZN_OK) st = driver->allocate(device->context, p->scratch_bytes, &p->scratch, err);
    if (st == ZN_OK) st = zn_gpu_upload_weights(p, err);
    if (st == ZN_OK) st = driver->zero(device->context, p->scratch, p->scratch_bytes, err);
    if (st != ZN_OK) {
        zn_gpu_program_destroy(p);
        return st;
    }
    *out = p;
    return ZN_OK;
}

/* ---- Runs ---- */

static uint64_t run_bytes(const zn_graph *graph, const zn_run *run, uint32_t value) {
    const zn_value_desc *v = graph->values[value];
    return (uint64_t)run->dims[v->dim] * v->columns * sizeof(float);
}

/* Copies the dimensions and inputs to staging and queues their upload, neighbours together. With
 * no staging it only counts. *used is how much staging that takes. */
static zn_status send_inputs(const zn_program *p, const zn_run *run, uint8_t *staging,
                             uint64_t *used, zn_error *err) {
    const zn_gpu_segment *s = &p->segments[run->segment];
    uint64_t start = 0, end = p->graph->n_dims * sizeof *run->dims; /* of this copy, in scratch */
    if (staging) memcpy(staging, run->dims, end);
    zn_status st = ZN_OK;
    *used = 0;
    for (uint32_t i = 0; st == ZN_OK && i <= s->desc->n_inputs; i++) {
        bool last = i == s->desc->n_inputs;
        uint32_t input = s->inputs_by_offset[i];
        uint64_t bytes = last ? 0 : run_bytes(p->graph, run, s->desc->inputs[input]);
        uint64_t offset = last ? UINT64_MAX : s->offsets[s->desc->inputs[input]];
        if (!last && bytes == 0) continue;
        if (offset - end > LARGEST_GAP) {
            uint64_t from = zn_gpu_reserve(used, end - start);
            if (staging)
                st = p->device->driver->upload(p->device->context, p->scratch + start,
                                               staging + from, end - start, err);
            start = offset;
        }
        if (staging && !last) memcpy(staging + *used + (offset - start), run->inputs[input], bytes);
        end = offset + bytes;
    }
    return st;
}

/* Queues the download of each wanted output. With no submission it only counts. */
static zn_status fetch_outputs(const zn_program *p, const zn_run *run,
                               zn_gpu_submission *submission, uint64_t *used, zn_error *err) {
    const zn_gpu_segment *s = &p->segments[run->segment];
    zn_status st = ZN_OK;
    for (uint32_t i = 0; st == ZN_OK && i < s->desc->n_outputs; i++) {
        uint32_t value = s->desc->outputs[i];
        uint64_t bytes = run->outputs[i] ? run_bytes(p->graph, run, value) : 0;
        uint64_t offset = zn_gpu_reserve(used, bytes);
        if (!submission || bytes == 0) continue;
        submission->deliveries[submission->n_deliveries++] =
            (zn_gpu_delivery){run->outputs[i], offset, bytes};
        st = p->device->driver->download(p->device->context, submission->staging + offset,
                                         p->scratch + s->offsets[value], bytes, err);
    }
    return st;
}

static zn_status check_run(const zn_program *p, const zn_run *run, zn_error *err) {
    if (run->segment >= p->n_segments)
        return zn_fail(err, ZN_BAD_ARGUMENT, "the program has no segment %u", run->segment);
    for (uint32_t d = 0; d < p->graph->n_dims; d++)
        if (run->dims[d] > p->graph->dim_max[d])
            return zn_fail(err, ZN_BAD_ARGUMENT, "dimension %u is %u, above its maximum of %u", d,
                           run->dims[d], p->graph->dim_max[d]);
    if (p->has_state && p->state_heap.count == 0)
        return zn_fail(err, ZN_BAD_ARGUMENT, "the state has no pages; resize it first");
    return ZN_OK;
}

zn_status zn_gpu_queue_run(zn_program *p, const zn_run *run, bool timed, const zn_gpu_plan **plan,
                           zn_ticket *ticket, zn_error *err) {
    zn_device *device = p->device;
    zn_status st = check_run(p, run, err);
    if (st != ZN_OK) return st;
    zn_gpu_segment *s = &p->segments[run->segment];
    uint64_t used = 0;
    send_inputs(p, run, NULL, &used, err);
    fetch_outputs(p, run, NULL, &used, err);
    zn_gpu_submission *submission = NULL;
    st = zn_gpu_stream_weights(p, s, err);
    if (st == ZN_OK)
        st = zn_gpu_submission_begin(device, used, s->desc->n_outputs, &submission, err);
    if (st == ZN_OK) st = zn_gpu_find_plan(p, s, run->dims, timed, plan, err);
    if (st != ZN_OK) return zn_gpu_queue_diagnose(device, st, err);

    zn_gpu_recording *recording = (*plan)->recording;
    st = send_inputs(p, run, submission->staging, &used, err);
    if (st == ZN_OK && recording) st = device->driver->replay(device->context, recording, err);
    if (st == ZN_OK) st = fetch_outputs(p, run, submission, &used, err);
    return zn_gpu_submission_end(device, submission, st, ticket, err);
}

zn_status zn_gpu_submit(zn_program *p, const zn_run *run, zn_ticket *ticket, zn_error *err) {
    const zn_gpu_plan *plan = NULL;
    return zn_gpu_queue_run(p, run, false, &plan, ticket, err);
}

/* ---- State ---- */

zn_status zn_gpu_state_resize(zn_program *p, const uint32_t *page_counts, zn_error *err) {
    zn_device *device = p->device;
    zn_status st = zn_gpu_queue_drain(device, err);
    if (st != ZN_OK) return st;
    release_state(p);
    for (uint32_t v = 0; st == ZN_OK && v < p->graph->n_values; v++) {
        zn_gpu_state *state = &p->states[v];
        uint64_t bytes =
            state->page_bytes ? state->page_bytes * page_counts[p->graph->values[v]->group] : 0;
        if (bytes > 0) st = zn_gpu_heap_reserve(&p->state_heap, device, bytes, &state->place, err);
    }
    if (st == ZN_OK) st = zn_gpu_heap_allocate(&p->state_heap, device, err);
    if (st != ZN_OK) release_state(p);
    for (uint32_t i = 0; i < p->graph->n_groups; i++)
        p->page_counts[i] = st == ZN_OK ? page_counts[i] : 0;
    return st;
}

static zn_status check_page(const zn_program *p, uint32_t group, uint32_t page, zn_error *err) {
    if (group < p->graph->n_groups && page < p->page_counts[group]) return ZN_OK;
    return zn_fail(err, ZN_BAD_ARGUMENT, "state group %u has no page %u", group, page);
}

/* What one of the graph's values has in each page of the group. */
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
    if (src && total) memcpy(submission->staging, src, total);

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
