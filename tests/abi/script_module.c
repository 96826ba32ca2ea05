/* A module that computes nothing, and makes the model say what a test has chosen. It is built from
 * the ABI's header alone, as anyone's would be.
 *
 * The file that script.file names holds token ids. It is read whenever a prompt is, so it serves
 * one request at a time, with no drafts. Where a mask does not allow the script's next token, or
 * the script has ended, the draw's uniform number picks one of those that are allowed, and the
 * script waits.
 *
 * Each prompt's ids, cached ones included, are written to that file's name with ".prompt" added. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "zinc_module.h"

enum { MAX_SCRIPT = 1 << 20, MAX_CONTEXT = 1 << 20 };
enum { POSITIONS = 1 };                          /* of ROPE's inputs */
enum { CONTROLS = 1, MASK_ROWS = 5, MASKS = 6 }; /* of SAMPLE's inputs */

struct zn_device {
    char path[4096];
    int32_t script[MAX_SCRIPT];
    size_t length, next;
    int32_t context[MAX_CONTEXT], last_sampled;
    zn_ticket ticket;
};

struct zn_program {
    zn_device *device;
    const zn_program_desc *desc;
};

static zn_status device_info(uint32_t index, zn_device_info *info, zn_error *err) {
    if (index > 0) return zn_fail(err, ZN_NOT_FOUND, "no such device");
    info->device_class = ZN_DEVICE_SOFTWARE;
    info->page_multiple = 1;
    info->memory_bytes = UINT64_C(1) << 32;
    snprintf(info->name, sizeof info->name, "Script");
    snprintf(info->id, sizeof info->id, "script");
    return ZN_OK;
}

static zn_status device_open(uint32_t index, const zn_option *options, uint32_t n_options,
                             zn_device **out, zn_error *err) {
    (void)index;
    if (n_options != 1 || strcmp(options->key, "file") != 0)
        return zn_fail(err, ZN_BAD_ARGUMENT, "script.file is the one setting, and is required");
    *out = calloc(1, sizeof **out);
    if (!*out) return zn_fail(err, ZN_NO_MEMORY, "out of memory");
    snprintf((*out)->path, sizeof(*out)->path, "%s", options->value);
    return ZN_OK;
}

static void device_close(zn_device *device) {
    free(device);
}

static zn_status graph_claim(zn_device *device, const zn_graph *graph, zn_verdict *verdicts,
                             zn_error *err) {
    (void)device, (void)err;
    for (uint32_t i = 0; i < graph->n_nodes; i++) verdicts[i].claimed = 1;
    return ZN_OK;
}

static zn_status program_measure(zn_device *device, const zn_program_desc *desc,
                                 zn_program_sizes *sizes, zn_error *err) {
    (void)device, (void)err;
    for (uint32_t i = 0; i < desc->graph->n_groups; i++) sizes->page_bytes[i] = 64;
    return ZN_OK;
}

static zn_status program_create(zn_device *device, const zn_program_desc *desc, zn_program **out,
                                zn_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return zn_fail(err, ZN_NO_MEMORY, "out of memory");
    **out = (zn_program){device, desc};
    return ZN_OK;
}

static void program_destroy(zn_program *program) {
    free(program);
}

static const void *input_of(const zn_segment *segment, const zn_run *run, const zn_node *node,
                            uint32_t operand) {
    for (uint32_t i = 0; i < segment->n_inputs; i++)
        if (segment->inputs[i] == zn_node_input(node, operand)) return run->inputs[i];
    return NULL;
}

static void read_script(zn_device *device) {
    FILE *file = fopen(device->path, "rb");
    device->length = file ? fread(device->script, sizeof(int32_t), MAX_SCRIPT, file) : 0;
    device->next = 0;
    if (file) fclose(file);
}

/* A generated token is fed by reference, and a prompt's by its id. */
static void take_tokens(zn_device *device, const int32_t *fed, const int32_t *positions,
                        uint32_t n_rows) {
    size_t length = 0;
    for (uint32_t i = 0; i < n_rows && positions[i] < MAX_CONTEXT; i++) {
        device->context[positions[i]] = fed[i] >= 0 ? fed[i] : device->last_sampled;
        length = (size_t)positions[i] + 1;
    }
    if (*fed < 0) return;
    read_script(device);
    char path[sizeof device->path + sizeof ".prompt"];
    snprintf(path, sizeof path, "%s.prompt", device->path);
    FILE *file = fopen(path, "wb");
    if (!file) return;
    fwrite(device->context, sizeof *device->context, length, file);
    fclose(file);
}

static bool allows(const uint32_t *mask, uint32_t token) {
    return !mask || (mask[token / 32] >> token % 32 & 1);
}

static int32_t draw(zn_device *device, const uint32_t *mask, uint32_t n_tokens, float uniform) {
    if (device->next < device->length && allows(mask, device->script[device->next]))
        return device->script[device->next++];
    uint32_t n_allowed = 0;
    for (uint32_t token = 0; token < n_tokens; token++) n_allowed += allows(mask, token);
    uint32_t pick = (uint32_t)((double)uniform * n_allowed);
    for (uint32_t token = 0; token < n_tokens; token++)
        if (allows(mask, token) && pick-- == 0) return (int32_t)token;
    return -1;
}

static void sample(const zn_program *program, const zn_segment *segment, const zn_run *run,
                   const zn_node *node) {
    const zn_value_desc *logits = program->desc->graph->values[node->inputs[0]];
    const float *controls = input_of(segment, run, node, CONTROLS);
    const int32_t *row = input_of(segment, run, node, MASK_ROWS);
    const uint32_t *masks = input_of(segment, run, node, MASKS);
    if (!controls) return;
    int32_t token = draw(program->device, row && *row >= 0 ? masks : NULL, logits->columns,
                         controls[ZN_SAMPLE_UNIFORM]);
    program->device->last_sampled = token;
    for (uint32_t i = 0; i < segment->n_outputs; i++)
        if (segment->outputs[i] == node->outputs[0] && run->outputs[i])
            *(int32_t *)run->outputs[i] = token;
}

static zn_status submit(zn_program *program, const zn_run *run, zn_ticket *ticket, zn_error *err) {
    (void)err;
    const zn_graph *graph = program->desc->graph;
    const zn_segment *segment = program->desc->segments[run->segment];
    for (uint32_t i = 0; i < segment->n_outputs; i++) {
        const zn_value_desc *value = graph->values[segment->outputs[i]];
        if (run->outputs[i])
            memset(run->outputs[i], 0, sizeof(float) * run->dims[value->dim] * value->columns);
    }
    const int32_t *fed = NULL;
    for (uint32_t i = 0; i < segment->n_nodes; i++) {
        const zn_node *node = graph->nodes[segment->nodes[i]];
        if (node->op == ZN_OP_FEED) fed = input_of(segment, run, node, 0);
        if (node->op == ZN_OP_ROPE && fed) {
            uint32_t n_rows = run->dims[graph->values[node->outputs[0]]->dim];
            take_tokens(program->device, fed, input_of(segment, run, node, POSITIONS), n_rows);
            fed = NULL;
        }
        if (node->op == ZN_OP_SAMPLE) sample(program, segment, run, node);
    }
    *ticket = ++program->device->ticket;
    return ZN_OK;
}

static zn_status wait_for(zn_device *device, zn_ticket ticket, uint64_t timeout_ns, zn_error *err) {
    (void)device, (void)ticket, (void)timeout_ns, (void)err;
    return ZN_OK;
}

static zn_status state_resize(zn_program *program, const uint32_t *page_counts, zn_error *err) {
    (void)program, (void)page_counts, (void)err;
    return ZN_OK;
}

static zn_status state_copy(zn_program *program, uint32_t group, const uint32_t *pairs,
                            uint32_t n_pairs, zn_ticket *ticket, zn_error *err) {
    (void)group, (void)pairs, (void)n_pairs, (void)err;
    *ticket = ++program->device->ticket;
    return ZN_OK;
}

const zn_module *zinc_module_entry(const zn_host *host) {
    static const zn_module module = {
        .size = ZN_MODULE_SIZE,
        .abi_version = ZN_ABI_VERSION,
        .name = "script",
        .build_id = "test",
        .device_info = device_info,
        .device_open = device_open,
        .device_close = device_close,
        .graph_claim = graph_claim,
        .program_measure = program_measure,
        .program_create = program_create,
        .program_destroy = program_destroy,
        .submit = submit,
        .wait = wait_for,
        .state_resize = state_resize,
        .state_copy = state_copy,
    };
    return host->abi_version == ZN_ABI_VERSION ? &module : NULL;
}
