/* Executes a partitioned graph: queues each segment once the ones that it depends on are done. */
#include "runtime/runner.h"

#include <assert.h>
#include <stdlib.h>

#include "runtime/step_clock.h"
#include "zinc_error.h"

/* A buffer is host memory for one port, or for crossing values that are never alive together. */
typedef struct {
    size_t bytes;
    uint32_t busy_until; /* a node: its present value is not read from there on */
    uint32_t place;      /* the last run to write it was queued there, */
    zn_ticket ticket;    /* under this ticket; 0 if none was */
} buffer;

struct zn_runner {
    const zn_model_graph *graph;
    const zn_plan *plan;
    const zn_backend *backends;
    zn_program *programs[ZN_PLACE_COUNT];
    const zn_experts_extension *experts; /* NULL unless the chosen device caches some */

    buffer *buffers; /* the ports come first, in their own order */
    void **data;     /* by buffer */
    uint32_t n_buffers;
    uint32_t *buffer_of;        /* by value; meaningful for those that pass through the host */
    void *spare[ZN_MAX_PORTS];  /* the other buffer of each output port */
    zn_port_set crossing_ports; /* some segment reads these from the host */

    zn_page_sizes page_sizes;
    zn_fence queued, completed, last_save;

    const void **inputs; /* scratch for one run's pointers */
    void **outputs;
    zn_profile *profile;
    zn_step_clock clock;
};

static size_t value_bytes(const zn_runner *r, uint32_t value) {
    const zn_value_desc *desc = r->graph->values[value];
    return (size_t)desc->rows * desc->columns * sizeof(float); /* I32 is as wide */
}

/* Returns the node after the last segment that takes this value from the host; 0 if none does.
 * Nodes order the segments of both routes alike. */
static uint32_t end_of_reading(const zn_plan *plan, uint32_t value) {
    uint32_t end = 0;
    for (uint32_t p = 0; p < plan->n_placed; p++) {
        const zn_segment *segment = &plan->placed[p].segment;
        for (uint32_t i = 0; i < segment->n_inputs; i++)
            if (segment->inputs[i] == value && end < segment->nodes[0] + segment->n_nodes)
                end = segment->nodes[0] + segment->n_nodes;
    }
    return end;
}

/* Gives each output a buffer which neither this segment nor a later one still needs. Stages may run
 * in any order and any number of times, so a value that leaves its stage shares with no other. */
static void assign_crossings(zn_runner *r, const zn_placed_segment *placed) {
    const zn_segment *segment = &placed->segment;
    for (uint32_t i = 0; i < segment->n_outputs; i++) {
        uint32_t value = segment->outputs[i];
        if (r->buffer_of[value] != ZN_NONE) continue;
        uint32_t end = end_of_reading(r->plan, value);
        bool leaves_stage = end > r->graph->stages[placed->stage].end;
        uint32_t b = leaves_stage ? r->n_buffers : r->graph->n_ports;
        while (b < r->n_buffers && r->buffers[b].busy_until > segment->nodes[0]) b++;
        if (b == r->n_buffers) r->n_buffers++;
        if (r->buffers[b].bytes < value_bytes(r, value))
            r->buffers[b].bytes = value_bytes(r, value);
        r->buffers[b].busy_until = leaves_stage ? UINT32_MAX : end;
        r->buffer_of[value] = b;
    }
}

static bool allocate_spares(zn_runner *r) {
    for (uint32_t p = 0; p < r->plan->n_placed; p++) {
        const zn_segment *segment = &r->plan->placed[p].segment;
        for (uint32_t i = 0; i < segment->n_outputs; i++) {
            uint32_t value = segment->outputs[i], port = zn_graph_port_of(r->graph, value);
            if (port != ZN_NONE && !(r->spare[port] = malloc(value_bytes(r, value)))) return false;
        }
    }
    return true;
}

static zn_status allocate_buffers(zn_runner *r, zn_error *err) {
    uint32_t n_values = r->graph->abi.n_values;
    r->buffers = calloc(n_values, sizeof *r->buffers);
    r->data = calloc(n_values, sizeof *r->data);
    r->buffer_of = calloc(n_values, sizeof *r->buffer_of);
    r->inputs = calloc(n_values, sizeof *r->inputs);
    r->outputs = calloc(n_values, sizeof *r->outputs);
    if (!r->buffers || !r->data || !r->buffer_of || !r->inputs || !r->outputs)
        return zn_out_of_memory(err);

    for (uint32_t v = 0; v < n_values; v++) r->buffer_of[v] = ZN_NONE;
    for (uint32_t port = 0; port < r->graph->n_ports; port++) {
        uint32_t value = r->graph->ports[port].value;
        r->buffers[port].bytes = value_bytes(r, value);
        r->buffer_of[value] = r->n_buffers++;
        if (end_of_reading(r->plan, value) > 0) r->crossing_ports |= zn_port_bit(port);
    }
    for (uint32_t n = 0; n < r->graph->abi.n_nodes; n++)
        for (uint32_t p = 0; p < r->plan->n_placed; p++)
            if (r->plan->placed[p].segment.nodes[0] == n) assign_crossings(r, &r->plan->placed[p]);
    for (uint32_t b = 0; b < r->n_buffers; b++) {
        assert(r->buffers[b].bytes > 0);
        r->data[b] = malloc(r->buffers[b].bytes);
        if (!r->data[b]) return zn_out_of_memory(err);
    }
    return zn_plan_is_split(r->plan) || allocate_spares(r) ? ZN_OK : zn_out_of_memory(err);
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
    if (plan->programs[ZN_PLACE_CHOSEN].expert_cache)
        r->experts = zn_module_experts(backends[ZN_PLACE_CHOSEN].module);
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
    for (uint32_t b = 0; b < r->n_buffers; b++) free(r->data[b]);
    for (uint32_t port = 0; port < r->graph->n_ports; port++) free(r->spare[port]);
    free(r->data);
    free(r->buffers);
    free(r->buffer_of);
    free(r->inputs);
    free(r->outputs);
    free(r);
}

zn_program *zn_runner_program(const zn_runner *r, uint32_t place) {
    return r->programs[place];
}

void zn_runner_set_profile(zn_runner *r, zn_profile *profile) {
    r->profile = profile;
}

void *zn_runner_port(const zn_runner *r, uint32_t port) {
    return port == ZN_NONE ? NULL : r->data[port];
}

void *zn_runner_redirect(zn_runner *r, uint32_t port, void *memory) {
    void *present = r->data[port];
    r->data[port] = memory;
    return present;
}

void zn_runner_swap(zn_runner *r, uint32_t port) {
    assert(r->spare[port]);
    r->spare[port] = zn_runner_redirect(r, port, r->spare[port]);
}

/* ---- Running ---- */

static zn_status wait_at(zn_runner *r, uint32_t place, zn_ticket ticket, zn_error *err) {
    if (ticket <= r->completed.tickets[place]) return ZN_OK;
    const zn_backend *backend = &r->backends[place];
    /* With no deadline, any failure leaves the queue in an unknown state. */
    if (backend->module->wait(backend->device, ticket, ZN_WAIT_FOREVER, err) != ZN_OK)
        return zn_error_prefix(err, ZN_DEVICE_LOST, "backend %s", backend->module->name);
    r->completed.tickets[place] = ticket;
    return ZN_OK;
}

zn_status zn_runner_wait(zn_runner *r, const zn_fence *fence, zn_error *err) {
    zn_status st = ZN_OK;
    for (uint32_t place = 0; place < ZN_PLACE_COUNT && st == ZN_OK; place++)
        st = wait_at(r, place, fence->tickets[place], err);
    return st == ZN_OK && r->experts ? r->experts->check(r->programs[ZN_PLACE_CHOSEN], err) : st;
}

zn_expert_stats zn_runner_expert_stats(const zn_runner *r) {
    zn_expert_stats stats = {.size = ZN_EXPERT_STATS_SIZE};
    if (r->experts) r->experts->read_stats(r->programs[ZN_PLACE_CHOSEN], &stats);
    return stats;
}

zn_status zn_runner_drain(zn_runner *r, zn_error *err) {
    zn_status st = zn_runner_wait(r, &r->queued, err);
    return st == ZN_OK ? zn_runner_wait(r, &r->last_save, err) : st;
}

/* A segment may neither read nor write a buffer that another device is still writing. Its own
 * device's queue is in order, and a module has read its inputs by the time that submit returns. */
static zn_status wait_for_writers(zn_runner *r, const zn_placed_segment *placed, zn_error *err) {
    const zn_segment *segment = &placed->segment;
    zn_status st = ZN_OK;
    for (uint32_t i = 0; i < segment->n_inputs + segment->n_outputs && st == ZN_OK; i++) {
        uint32_t value =
            i < segment->n_inputs ? segment->inputs[i] : segment->outputs[i - segment->n_inputs];
        const buffer *b = &r->buffers[r->buffer_of[value]];
        if (b->place != placed->place) st = wait_at(r, b->place, b->ticket, err);
    }
    zn_step_clock_mark(&r->clock, ZN_TIME_WAITING);
    return st;
}

static void *host_rows(const zn_runner *r, uint32_t value, const uint32_t *dims) {
    return dims[r->graph->values[value]->dim] > 0 ? r->data[r->buffer_of[value]] : NULL;
}

static zn_status submit_segment(zn_runner *r, const zn_placed_segment *placed, const uint32_t *dims,
                                zn_port_set wanted, zn_error *err) {
    zn_status st = wait_for_writers(r, placed, err);
    if (st != ZN_OK) return st;
    const zn_segment *segment = &placed->segment;
    for (uint32_t i = 0; i < segment->n_inputs; i++)
        r->inputs[i] = host_rows(r, segment->inputs[i], dims);
    for (uint32_t i = 0; i < segment->n_outputs; i++) {
        uint32_t b = r->buffer_of[segment->outputs[i]];
        bool is_needed = b >= r->graph->n_ports || wanted & zn_port_bit(b);
        r->outputs[i] = is_needed ? host_rows(r, segment->outputs[i], dims) : NULL;
    }
    const zn_module *module = r->backends[placed->place].module;
    zn_run run = {ZN_RUN_SIZE, placed->number, dims, r->inputs, r->outputs};
    zn_ticket ticket;
    zn_program *program = r->programs[placed->place];
    const zn_step_shape step = {dims, r->data};
    st = r->profile ? zn_profile_submit(r->profile, placed, program, &run, &step, &ticket, err)
                    : module->submit(program, &run, &ticket, err);
    if (st != ZN_OK) return zn_error_prefix(err, st, "backend %s", module->name);
    r->queued.tickets[placed->place] = ticket;
    for (uint32_t i = 0; i < segment->n_outputs; i++) {
        buffer *b = &r->buffers[r->buffer_of[segment->outputs[i]]];
        b->place = placed->place;
        b->ticket = ticket;
    }
    zn_step_clock_mark(&r->clock,
                       placed->place == ZN_PLACE_FALLBACK ? ZN_TIME_CPU : ZN_TIME_QUEUEING);
    return ZN_OK;
}

zn_status zn_runner_submit(zn_runner *r, uint32_t stage, const uint32_t *dims, zn_port_set wanted,
                           zn_fence *fence, zn_error *err) {
    const zn_plan *plan = r->plan;
    zn_route_range route = plan->routes[stage];
    if (stage == ZN_MAIN_STAGE) {
        uint32_t n_rows = dims[zn_graph_row_dim(r->graph, 0)];
        bool streams = plan->stream_tokens && n_rows >= plan->stream_tokens;
        if (streams) route = plan->streaming_route;
        zn_step_clock_begin(&r->clock, n_rows, streams);
    }
    zn_step_clock_mark(&r->clock, ZN_TIME_ELSEWHERE);
    zn_status st = ZN_OK;
    for (uint32_t p = route.first; p < route.end && st == ZN_OK; p++)
        st = submit_segment(r, &plan->placed[p], dims, wanted | r->crossing_ports, err);
    *fence = r->queued;
    return st;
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
        r->last_save.tickets[place] = ticket;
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
        wait_at(r, place, r->last_save.tickets[place], &err);
}

static zn_status resize_state(void *user, const uint32_t counts[ZN_GROUP_COUNT], zn_error *err) {
    zn_runner *r = user;
    zn_status st = zn_runner_drain(r, err);
    for (uint32_t place = 0; place < ZN_PLACE_COUNT && st == ZN_OK; place++) {
        const zn_module *module = r->backends[place].module;
        if (r->programs[place] && module->state_resize)
            st = module->state_resize(r->programs[place], counts, err);
    }
    return st;
}

zn_state_device zn_runner_state_device(zn_runner *r) {
    zn_state_device device = {.user = r,
                              .copy = copy_page,
                              .save = save_page,
                              .load = load_page,
                              .settle = settle_saves,
                              .resize = resize_state};
    for (uint32_t place = 0; place < ZN_PLACE_COUNT; place++) {
        for (uint32_t g = 0; g < ZN_GROUP_COUNT; g++) {
            uint64_t bytes = r->page_sizes.bytes[place][g];
            device.page_bytes[g] += bytes;
            if (bytes && !zn_module_saves_state(r->backends[place].module)) device.save = NULL;
        }
    }
    return device;
}
