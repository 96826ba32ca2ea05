/* program.c: creates and destroys a program, and manages its memory and its pages of state. */
#include "program.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "launches.h"
#include "machine.h"

void zn_cpu_program_destroy(zn_program *program) {
    if (!program) return;
    for (uint32_t g = 0; program->groups && g < program->graph->n_groups; g++) {
        const zn_cpu_group *group = &program->groups[g];
        zn_machine_unmap(group->pages, group->n_pages * group->page_bytes);
    }
    zn_machine_unmap(program->arena.data, program->arena.bytes);
    zn_machine_unmap(program->scratch.data, program->scratch.bytes);
    zn_machine_unmap(program->weights.data, program->weights.bytes);
    free(program->values);
    free(program->carried);
    free(program->groups);
    free(program->launches);
    free(program->first_launch);
    free(program->buffers);
    free(program);
}

zn_status zn_cpu_program_plan(zn_device *device, const zn_program_desc *desc, zn_program **out,
                              zn_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out) return zn_module_out_of_memory(err);
    **out = (zn_program){.device = device, .desc = desc, .graph = desc->graph};
    return zn_cpu_plan(*out, err);
}

static uint64_t unpacked_weight_bytes(const zn_program *program) {
    uint64_t bytes = 0;
    for (uint32_t v = 0; v < program->graph->n_values; v++) {
        const zn_value_desc *value = program->graph->values[v];
        if (value->kind == ZN_VALUE_WEIGHT && program->values[v].used &&
            !program->values[v].packed && !zn_value_has(value, ZN_VALUE_MAPPED))
            bytes += value->rows * value->row_bytes;
    }
    return bytes;
}

zn_status zn_cpu_program_measure(zn_device *device, const zn_program_desc *desc,
                                 zn_program_sizes *sizes, zn_error *err) {
    zn_program *program = NULL;
    zn_status status = zn_cpu_program_plan(device, desc, &program, err);
    if (status == ZN_OK) {
        sizes->weight_bytes = program->weights.bytes + unpacked_weight_bytes(program);
        sizes->scratch_bytes = program->arena.bytes + program->scratch.bytes;
        for (uint32_t g = 0; g < desc->graph->n_groups; g++)
            sizes->page_bytes[g] = program->groups[g].page_bytes;
        /* The reference stores plain rows, and the fast kernels tiles. */
        if (sizes->size >= ZN_END_OF(zn_program_sizes, page_layout))
            sizes->page_layout = device->kernels ? 2 : 1;
    }
    zn_cpu_program_destroy(program);
    return status;
}

static zn_status map(uint8_t **out, uint64_t bytes, const char *what, zn_error *err) {
    *out = zn_machine_map(bytes);
    if (*out) return ZN_OK;
    return zn_fail(err, ZN_NO_MEMORY,
                   "cannot get %" PRIu64 " MiB of memory for %s; close other programs, or use a "
                   "smaller model or context",
                   zn_round_up(bytes, 1 << 20) >> 20, what);
}

zn_status zn_cpu_program_create(zn_device *device, const zn_program_desc *desc, zn_program **out,
                                zn_error *err) {
    *out = NULL;
    zn_program *p = NULL;
    zn_status status = zn_cpu_program_plan(device, desc, &p, err);
    if (status == ZN_OK) status = map(&p->arena.data, p->arena.bytes, "activations", err);
    if (status == ZN_OK) status = map(&p->scratch.data, p->scratch.bytes, "the threads", err);
    if (status == ZN_OK) status = map(&p->weights.data, p->weights.bytes, "the weights", err);
    if (status == ZN_OK) status = zn_cpu_pack_weights(p, err);
    if (status != ZN_OK) {
        zn_cpu_program_destroy(p);
        return status;
    }
    *out = p;
    return ZN_OK;
}

zn_status zn_cpu_state_resize(zn_program *program, const uint32_t *page_counts, zn_error *err) {
    for (uint32_t g = 0; g < program->graph->n_groups; g++) {
        zn_cpu_group *group = &program->groups[g];
        zn_machine_unmap(group->pages, group->n_pages * group->page_bytes);
        zn_status status =
            map(&group->pages, page_counts[g] * group->page_bytes, "the context", err);
        group->n_pages = status == ZN_OK ? page_counts[g] : 0;
        if (status != ZN_OK) return status;
    }
    return ZN_OK;
}

zn_status zn_cpu_state_copy(zn_program *program, uint32_t group, const uint32_t *pairs,
                            uint32_t n_pairs, zn_ticket *ticket, zn_error *err) {
    (void)err;
    uint8_t *pages = program->groups[group].pages;
    uint64_t bytes = program->groups[group].page_bytes;
    for (size_t i = 0; i < n_pairs; i++)
        memcpy(pages + pairs[2 * i + 1] * bytes, pages + pairs[2 * i] * bytes, bytes);
    *ticket = ++program->device->last_ticket;
    return ZN_OK;
}

zn_status zn_cpu_state_save(zn_program *program, uint32_t group, uint32_t page, void *dst,
                            zn_ticket *ticket, zn_error *err) {
    (void)err;
    const zn_cpu_group *g = &program->groups[group];
    memcpy(dst, g->pages + page * g->page_bytes, g->page_bytes);
    *ticket = ++program->device->last_ticket;
    return ZN_OK;
}

zn_status zn_cpu_state_load(zn_program *program, uint32_t group, uint32_t page, const void *src,
                            zn_ticket *ticket, zn_error *err) {
    (void)err;
    const zn_cpu_group *g = &program->groups[group];
    memcpy(g->pages + page * g->page_bytes, src, g->page_bytes);
    *ticket = ++program->device->last_ticket;
    return ZN_OK;
}
