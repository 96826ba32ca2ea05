#include "runtime/runner.h"

#include <stdlib.h>

#include "runtime/step_clock.h"
#include "zinc_error.h"

/* Host memory for one port, or for crossing values that are never alive together. */
typedef struct {
    void *data;
    size_t bytes;
    uint32_t busy_until; /* a node: its present value is not read from there on */
} buffer;

struct zn_runner {
    const zn_model_graph *graph;
    const zn_plan *plan;
    const zn_backend *backends;
    zn_program *programs[ZN_PLACE_COUNT];

    buffer *buffers;
    uint32_t n_buffers;
    uint32_t *buffer_of; /* by value; meaningful for those that pass through the host */
    bool logits_cross;
    void *other_logits;

    zn_page_sizes page_sizes;
    zn_ticket last_save[ZN_PLACE_COUNT];

    const void **inputs; /* scratch for one run's pointers */
    void **outputs;
    zn_fence latest;
    zn_profile *profile;
    zn_step_clock clock;
};

static size_t value_bytes(const zn_runner *r, uint32_t value) {
    const zn_value_desc *desc = r->graph->values[value];
    return (size_t)desc->rows * desc->columns * sizeof(float); /* I32 is as wide */
}

/* The node after the last piece that takes this value from the host; 0 if none does. Nodes order
 * the pieces of both routes alike. */
static uint32_t end_of_reading(const zn_plan *plan, uint32_t value) {
    uint32_t end = 0;
    for (uint32_t p = 0; p < plan->n_pieces; p++) {
        const zn_segment *segment = &plan->pieces[p].segment;
        for (uint32_t i = 0; i < segment->n_inputs; i++)
            if (segment->inputs[i] == value && end < segment->nodes[0] + segment->n_nodes)
                end = segment->nodes[0] + segment->n_nodes;
    }
    return end;
}

/* Gives each output a buffer which neither this piece nor a later one still needs. */
static void assign_crossings(zn_runner *r, const zn_segment *segment) {
    for (uint32_t i = 0; i < segment->n_outputs; i++) {
        uint32_t value = segment->outputs[i], b = ZN_PORT_COUNT;
        if (r->buffer_of[value] != ZN_NONE) continue;
        while (b < r->n_buffers && r->buffers[b].busy_until > segment->nodes[0]) b++;
        if (b == r->n_buffers) r->n_buffers++;
        if (r->buffers[b].bytes < value_bytes(r, value))
            r->buffers[b].bytes = value_bytes(r, value);
        r->buffers[b].busy_until = end_of_reading(r->plan, value);
        r->buffer_of[value] = b;
    }
}

static zn_status allocate_buffers(zn_runner *r, zn_error *err) {
    uint32_t n_values = r->graph->abi.n_values;
    r->buffers = calloc(n_values, sizeof *r->buffers);
    r->buffer_of = calloc(n_values, sizeof *r->buffer_of);
    r->inputs = calloc(n_values, sizeof *r->inputs);
    r->outputs = calloc(n_values, sizeof *r->outputs);
    if (!r->buffers || !r->buffer_of || !r->inputs || !r->outputs) return zn_out_of_memory(err);

    for (uint32_t v = 0; v < n_values; v++) r->buffer_of[v] = ZN_NONE;
    for (zn_port port = 0; port < ZN_PORT_COUNT; port++) {
        r->buffers[port].bytes = value_bytes(r, r->graph->ports[port]);
        r->buffer_of[r->graph->ports[port]] = r->n_buffers++;
    }
    for (uint32_t n = 0; n < r->graph->abi.n_nodes; n++)
        for (const zn_placed_segment *p = r->plan->pieces; p < r->plan->pieces + r->plan->n_pieces;
             p++)
            if (p->segment.nodes[0] == n) assign_crossings(r, &p->segment);
    for (uint32_t b = 0; b < r->n_buffers; b++) {
        r->buffers[b].data = malloc(r->buffers[b].bytes);
        if (!r->buffers[b].data) return zn_out_of_memory(err);
    }
    r->other_logits = malloc(value_bytes(r, r->graph->ports[ZN_PORT_LOGITS]));
    if (!r->other_logits) return zn_out_of_memory(err);
    r->logits_cross = end_of_reading(r->plan, r->graph->ports[ZN_PORT_LOGITS]) > 0 ||
                      end_of_reading(r->plan, r->graph->ports[ZN_PORT_DRAFT_LOGITS]) > 0;
    return ZN_OK;
}

static zn_status create_program(zn_runner *r, uint32_t place, const uint32_t *page_counts,
                                zn_error *err) {
    const zn_program_desc *desc = &r->plan->programs[place];
    if (desc->n_segments == 0) return ZN_OK;
    const zn_module *module = r->backends[place].module;
    zn_program *program = NULL;
    zn_status st = module->program_create(r->backends[place].device, desc, &program, err);
    if (st != ZN_OK) return st;
    r->programs[place] = program;
    return module->state_resize ? module->state_resize(program, page_counts, err) : ZN_OK;
}

zn_status zn_runner_create(const zn_model_graph *graph, const zn_plan *plan,
                           const zn_backend *backends, const zn_page_sizes *page_sizes,
                           const uint32_t *page_counts, zn_runner **out, zn_error *err) {
    *out = NULL;
    zn_runner *r = calloc(1, sizeof *r);
    if (!r) return zn_out_of_memory(err);
    r->graph = graph;
    r->plan = plan;
    r->backends = backends;
    r->page_sizes = *page_sizes;
    r->clock.on = zn_log_level() >= ZN_LOG_DEBUG && zn_plan_is_split(plan);
    zn_status st = allocate_buffers(r, err);
    for (uint32_t place = 0; place < ZN_PLACE_COUNT && st == ZN_OK; place++)
        st = create_program(r, place, page_counts, err);
    if (st != ZN_OK) {
        zn_runner_destroy(r);
        return st;
    }
    *out = r;
    return ZN_OK;
}

void zn_runner_destroy(zn_runner *r) {
    if (!r) return;
    zn_step_clock_flush(&r->clock);
    for (uint32_t place = 0; place < ZN_PLACE_COUNT; place++)
        if (r->programs[place]) r->backends[place].module->program_destroy(r->programs[place]);
    for (uint32_t b = 0; b < r->n_buffers; b++) free(r->buffers[b].data);
    free(r->other_logits);
    free(r->buffers);
    free(r->buffer_of);
    free(r->inputs);
    free(r->outputs);
    free(r);
}

void zn_runner_set_profile(zn_runner *r, zn_profile *profile) {
    r->profile = profile;
}

void *zn_runner_port(const zn_runner *r, zn_port port) {
    return r->buffers[port].data;
}

void zn_runner_swap_logits(zn_runner *r) {
    void *present = r->buffers[ZN_PORT_LOGITS].data;
    r->buffers[ZN_PORT_LOGITS].data = r->other_logits;
    r->other_logits = present;
}

static void *host_rows(const zn_runner *r, uint32_t value, const uint32_t *dims) {
    return dims[r->graph->values[value]->dim] > 0 ? r->buffers[r->buffer_of[value]].data : NULL;
}

static zn_status submit_piece(zn_runner *r, const zn_placed_segment *piece, const uint32_t *dims,
                              bool want_logits, zn_error *err) {
    if (piece->place != r->latest.place) {
        zn_status st = zn_runner_wait(r, r->latest, err);
        zn_step_clock_mark(&r->clock, ZN_TIME_WAITING);
        if (st != ZN_OK) return st;
    }
    const zn_segment *segment = &piece->segment;
    for (uint32_t i = 0; i < segment->n_inputs; i++)
        r->inputs[i] = host_rows(r, segment->inputs[i], dims);
    for (uint32_t i = 0; i < segment->n_outputs; i++) {
        bool wanted = want_logits || (segment->outputs[i] != r->graph->ports[ZN_PORT_LOGITS] &&
                                      segment->outputs[i] != r->graph->ports[ZN_PORT_DRAFT_LOGITS]);
        r->outputs[i] = wanted ? host_rows(r, segment->outputs[i], dims) : NULL;
    }
    const zn_module *module = r->backends[piece->place].module;
    zn_run run = {ZN_RUN_SIZE, piece->number, dims, r->inputs, r->outputs};
    zn_ticket ticket;
    zn_program *program = r->programs[piece->place];
    zn_step_shape step = {dims, r->buffers[ZN_PORT_SPANS].data, r->buffers[ZN_PORT_POSITIONS].data};
    zn_status st = r->profile
                       ? zn_profile_submit(r->profile, piece, program, &run, &step, &ticket, err)
                       : module->submit(program, &run, &ticket, err);
    if (st != ZN_OK) return zn_error_prefix(err, st, "backend %s", module->name);
    r->latest = (zn_fence){piece->place, ticket};
    zn_step_clock_mark(&r->clock,
                       piece->place == ZN_PLACE_FALLBACK ? ZN_TIME_CPU : ZN_TIME_QUEUEING);
    return ZN_OK;
}

zn_status zn_runner_submit(zn_runner *r, zn_stage stage, const uint32_t dims[ZN_DIM_COUNT],
                           bool want_logits, zn_fence *fence, zn_error *err) {
    zn_status st = ZN_OK;
    const zn_plan *plan = r->plan;
    uint32_t first = stage == 0 ? 0 : plan->stage_end[stage - 1], end = plan->stage_end[stage];
    bool streams = stage == ZN_STAGE_FORWARD && plan->stream_tokens &&
                   dims[ZN_DIM_TOKENS] >= plan->stream_tokens;
    if (streams) first = plan->stage_end[ZN_STAGE_COUNT - 1], end = plan->n_pieces;
    if (stage == ZN_STAGE_FORWARD) zn_step_clock_begin(&r->clock, dims[ZN_DIM_TOKENS], streams);
    zn_step_clock_mark(&r->clock, ZN_TIME_ELSEWHERE);
    for (uint32_t p = first; p < end && st == ZN_OK; p++)
        st = submit_piece(r, &r->plan->pieces[p], dims, want_logits || r->logits_cross, err);
    *fence = r->latest;
    return st;
}

zn_status zn_runner_wait(zn_runner *r, zn_fence fence, zn_error *err) {
    if (fence.ticket == 0) return ZN_OK;
    const zn_backend *backend = &r->backends[fence.place];
    if (backend->module->wait(backend->device, fence.ticket, ZN_WAIT_FOREVER, err) == ZN_OK)
        return ZN_OK;
    /* With no deadline, any failure leaves the queue in an unknown state. */
    return zn_error_prefix(err, ZN_DEVICE_LOST, "backend %s", backend->module->name);
}

/* ---- State. Each place holds the part of a page that its own layers use. ---- */

static zn_status copy_page(void *user, uint32_t group, uint32_t from, uint32_t to, zn_error *err) {
    const zn_runner *r = user;
    for (uint32_t place = 0; place < ZN_PLACE_COUNT; place++) {
        if (!r->page_sizes.bytes[place][group]) continue;
        const zn_module *module = r->backends[place].module;
        zn_ticket ticket;
        zn_status st = module->state_copy(r->programs[place], group, (const uint32_t[]){from, to},
                                          1, &ticket, err);
        if (st != ZN_OK) return zn_error_prefix(err, st, "backend %s", module->name);
    }
    return ZN_OK;
}

static zn_status save_page(void *user, uint32_t group, uint32_t page, void *dst) {
    zn_runner *r = user;
    uint8_t *part = dst;
    for (uint32_t place = 0; place < ZN_PLACE_COUNT; place++) {
        if (!r->page_sizes.bytes[place][group]) continue;
        zn_ticket ticket;
        zn_error err;
        zn_status st = r->backends[place].module->state_save(r->programs[place], group, page, part,
                                                             &ticket, &err);
        if (st != ZN_OK) return st;
        r->last_save[place] = ticket;
        part += r->page_sizes.bytes[place][group];
    }
    return ZN_OK;
}

static zn_status load_page(void *user, uint32_t group, uint32_t page, const void *src) {
    const zn_runner *r = user;
    const uint8_t *part = src;
    for (uint32_t place = 0; place < ZN_PLACE_COUNT; place++) {
        if (!r->page_sizes.bytes[place][group]) continue;
        zn_ticket ticket;
        zn_error err;
        zn_status st = r->backends[place].module->state_load(r->programs[place], group, page, part,
                                                             &ticket, &err);
        if (st != ZN_OK) return st;
        part += r->page_sizes.bytes[place][group];
    }
    return ZN_OK;
}

/* A lost device stays lost, so the next step reports it. */
static void settle_saves(void *user) {
    zn_runner *r = user;
    zn_error err = {0};
    for (uint32_t place = 0; place < ZN_PLACE_COUNT; place++)
        zn_runner_wait(r, (zn_fence){place, r->last_save[place]}, &err);
}

zn_state_device zn_runner_state_device(zn_runner *r) {
    zn_state_device device = {
        .user = r, .copy = copy_page, .save = save_page, .load = load_page, .settle = settle_saves};
    for (uint32_t place = 0; place < ZN_PLACE_COUNT; place++) {
        for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
            uint64_t bytes = r->page_sizes.bytes[place][g];
            device.page_bytes[g] += bytes;
            if (bytes && !zn_module_saves_state(r->backends[place].module)) device.save = NULL;
        }
    }
    return device;
}
