/* run.c: queues a run: its inputs, its recorded plan, and its outputs. */
#include <string.h>

#include "experts/cache.h"
#include "plan.h"
#include "stream.h"
#include "upload.h"

/* Carrying this much padding costs less than another copy. */
enum { LARGEST_GAP = 16 << 10 };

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

static zn_status run_plan(zn_program *p, const zn_gpu_segment *s, const zn_gpu_plan *plan,
                          const uint32_t *dims, zn_error *err) {
    if (s->n_mixtures) return zn_gpu_run_mixtures(p, s, plan, dims, err);
    if (s->streams) return zn_gpu_run_streaming(p, s, plan, err);
    return zn_gpu_replay(p->device, plan->pieces, err);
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
    zn_gpu_pin_segment(p, s);
    if (s->streams && !s->is_pinned) st = zn_gpu_stream_weights(p, s, err);
    if (st == ZN_OK)
        st = zn_gpu_submission_begin(device, used, s->desc->n_outputs, &submission, err);
    if (st == ZN_OK) st = zn_gpu_find_plan(p, s, run->dims, timed, plan, err);
    if (st != ZN_OK) return zn_gpu_queue_diagnose(device, st, err);

    st = send_inputs(p, run, submission->staging, &used, err);
    if (st == ZN_OK) st = run_plan(p, s, *plan, run->dims, err);
    if (st == ZN_OK) st = fetch_outputs(p, run, submission, &used, err);
    return zn_gpu_submission_end(device, submission, st, ticket, err);
}

zn_status zn_gpu_submit(zn_program *p, const zn_run *run, zn_ticket *ticket, zn_error *err) {
    const zn_gpu_plan *plan = NULL;
    return zn_gpu_queue_run(p, run, false, &plan, ticket, err);
}
