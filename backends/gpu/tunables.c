/* tunables.c: parses and prints the `tune` setting, and holds each name's range and default. */
#include "tunables.h"

#include <stdlib.h>
#include <string.h>

#include "queue.h"

static const struct {
    const char *name;
    size_t offset;
    uint32_t least, most, fallback;
} tunables[] = {
    {"fuse", offsetof(zn_gpu_tuning, fuse), 0, 1, 1},
    {"matvec_tokens", offsetof(zn_gpu_tuning, matvec_tokens), 0, 8, 8},
    {"matvec_phases", offsetof(zn_gpu_tuning, matvec_phases), 1, 4, 4},
    {"matvec_threads", offsetof(zn_gpu_tuning, matvec_threads), 128, 1024, 512},
    {"matvec_blocks", offsetof(zn_gpu_tuning, matvec_blocks), 1, 16, 1},
    {"matvec_ring_kib", offsetof(zn_gpu_tuning, matvec_ring_kib), 8, 256, 96},
    {"matvec_staged_units", offsetof(zn_gpu_tuning, matvec_staged_units), 0, 1024, 64},
    {"matvec_large_threads", offsetof(zn_gpu_tuning, matvec_large_threads), 128, 1024, 256},
    {"matvec_long_tokens", offsetof(zn_gpu_tuning, matvec_long_tokens), 1, 8, 4},
    {"mixture_tokens", offsetof(zn_gpu_tuning, mixture_tokens), 0, 64, 8},
    {"codebook_kib", offsetof(zn_gpu_tuning, codebook_kib), 1, 32, 4},
    {"skinny_tokens", offsetof(zn_gpu_tuning, skinny_tokens), 0, 64, 32},
    {"skinny_threads", offsetof(zn_gpu_tuning, skinny_threads), 128, 1024, 512},
    {"skinny_ring_kib", offsetof(zn_gpu_tuning, skinny_ring_kib), 8, 256, 192},
    {"gemm_shape", offsetof(zn_gpu_tuning, gemm_shape), 0, 32, 0},
    {"gemm_stages", offsetof(zn_gpu_tuning, gemm_stages), 1, 8, 4},
    {"gemm_shares", offsetof(zn_gpu_tuning, gemm_shares), 1, 8, 8},
    {"gemm_registers", offsetof(zn_gpu_tuning, gemm_registers), 0, 256, 176},
    {"gemm_half_sums", offsetof(zn_gpu_tuning, gemm_half_sums), 0, 1, 0},
    {"gemm_int8", offsetof(zn_gpu_tuning, gemm_int8), 0, 1, 0},
    {"gemm_direct", offsetof(zn_gpu_tuning, gemm_direct), 0, 1, 1},
    {"wgmma_gemm_rows", offsetof(zn_gpu_tuning, wgmma_gemm_rows), 0, 65536, 33},
    {"wgmma_attn_rows", offsetof(zn_gpu_tuning, wgmma_attn_rows), 0, 65536, 33},
    {"wgmma_experts", offsetof(zn_gpu_tuning, wgmma_experts), 0, 1, 1},
    {"grouped_gemm", offsetof(zn_gpu_tuning, grouped_gemm), 0, 1, 1},
    {"grouped_shape", offsetof(zn_gpu_tuning, grouped_shape), 0, 16, 0},
    {"compact_results", offsetof(zn_gpu_tuning, compact_results), 0, 1, 1},
    {"router_tf32", offsetof(zn_gpu_tuning, router_tf32), 0, 1, 1},
    {"delta_matrices", offsetof(zn_gpu_tuning, delta_matrices), 0, 1, 1},
    {"few_registers", offsetof(zn_gpu_tuning, few_registers), 0, 1, 0},
    {"attention_blocks", offsetof(zn_gpu_tuning, attention_blocks), 1, 4, 2},
    {"prefill_subgroups", offsetof(zn_gpu_tuning, prefill_subgroups), 2, 16, 4},
    {"prefill_width", offsetof(zn_gpu_tuning, prefill_width), 64, 512, 256},
    {"submission_mflop", offsetof(zn_gpu_tuning, submission_mflop), 1, 1000000, 20000},
    {"shared_kib", offsetof(zn_gpu_tuning, shared_kib), 0, 1024, 0},
    {"allocation_kib", offsetof(zn_gpu_tuning, allocation_kib), 0, UINT32_MAX, 0},
    {"recordings", offsetof(zn_gpu_tuning, recordings), ZN_GPU_MAX_IN_FLIGHT + 1, 4096, 128},
    {"stream_threads", offsetof(zn_gpu_tuning, stream_threads), 1, 64, 12},
    {"stream_chunk_kib", offsetof(zn_gpu_tuning, stream_chunk_kib), 1, 262144, 32768},
    {"stream_chunks", offsetof(zn_gpu_tuning, stream_chunks), 1, ZN_GPU_MAX_IN_FLIGHT, 6},
    {"spin_us", offsetof(zn_gpu_tuning, spin_us), 0, 1000000, 2000},
    {"timed_columns", offsetof(zn_gpu_tuning, timed_columns), 1, 8192, 4096},
    {"timed_step_ms", offsetof(zn_gpu_tuning, timed_step_ms), 0, 1000000, 100},
    {"experts_polled", offsetof(zn_gpu_tuning, experts_polled), 0, 2, 0},
    {"experts_deadline_ms", offsetof(zn_gpu_tuning, experts_deadline_ms), 0, 10000, 1500},
    {"experts_few_rows", offsetof(zn_gpu_tuning, experts_few_rows), 1, 32, 16},
    {"experts_backoff", offsetof(zn_gpu_tuning, experts_backoff), 0, 16, 4},
    {"experts_prefetch_rows", offsetof(zn_gpu_tuning, experts_prefetch_rows), 1, 1000000, 16},
    {"experts_prefetch", offsetof(zn_gpu_tuning, experts_prefetch), 0, 10000, 100},
    {"experts_bus_mb", offsetof(zn_gpu_tuning, experts_bus_mb), 0, 10000000, 0},
    {"experts_thread_gmac", offsetof(zn_gpu_tuning, experts_thread_gmac), 1, 10000, 50},
};

static uint32_t get_tunable(const zn_gpu_tuning *tuning, size_t i) {
    uint32_t value;
    memcpy(&value, (const char *)tuning + tunables[i].offset, sizeof value);
    return value;
}

static void set_tunable(zn_gpu_tuning *tuning, size_t i, uint32_t value) {
    memcpy((char *)tuning + tunables[i].offset, &value, sizeof value);
}

zn_gpu_tuning zn_gpu_default_tuning(void) {
    zn_gpu_tuning tuning = {0};
    for (size_t i = 0; i < ZN_COUNT(tunables); i++) set_tunable(&tuning, i, tunables[i].fallback);
    return tuning;
}

static zn_status parse_tunable(const char *module, char *pair, zn_gpu_tuning *tuning,
                               zn_error *err) {
    char *equals = strchr(pair, '=');
    if (equals) *equals = '\0';
    for (size_t i = 0; equals && i < ZN_COUNT(tunables); i++) {
        if (strcmp(pair, tunables[i].name) != 0) continue;
        char key[64];
        snprintf(key, sizeof key, "tune's %s", tunables[i].name);
        int64_t value = 0;
        zn_status st = zn_option_integer(module, &(zn_option){key, equals + 1}, tunables[i].least,
                                         tunables[i].most, &value, err);
        if (st == ZN_OK) set_tunable(tuning, i, (uint32_t)value);
        tuning->given |= tunables[i].offset < offsetof(zn_gpu_tuning, given);
        return st;
    }
    return zn_fail(err, ZN_BAD_ARGUMENT,
                   "%s.tune cannot use '%s'; give NAME=NUMBER, with a name that "
                   "docs/contributing/gpu.md lists "
                   "under Tuning",
                   module, pair);
}

zn_status zn_gpu_parse_tuning(const char *module, const char *text, zn_gpu_tuning *tuning,
                              zn_error *err) {
    char *copy = strdup(text), *rest = NULL;
    if (!copy) return zn_module_out_of_memory(err);
    zn_status st = ZN_OK;
    for (char *pair = strtok_r(copy, ", ", &rest); pair && st == ZN_OK;
         pair = strtok_r(NULL, ", ", &rest))
        st = parse_tunable(module, pair, tuning, err);
    free(copy);
    return st;
}

zn_status zn_gpu_change_tuning(const char *text, zn_gpu_tuning *tuning, zn_error *err) {
    bool given = tuning->given;
    zn_status st = zn_gpu_parse_tuning("zinc", text, tuning, err);
    tuning->given = given;
    return st;
}

void zn_gpu_describe_tuning(const zn_gpu_tuning *tuning, const zn_gpu_tuning *base, char *text,
                            size_t capacity) {
    *text = '\0';
    for (size_t i = 0, at = 0; i < ZN_COUNT(tunables) && at < capacity; i++) {
        uint32_t value = get_tunable(tuning, i);
        if (!base || value != get_tunable(base, i))
            at += snprintf(text + at, capacity - at, "%s%s=%u", at ? "," : "", tunables[i].name,
                           value);
    }
}
