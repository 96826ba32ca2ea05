/* launches.h: the fast path's launches, and the memory that each needs. */
#ifndef ZN_CPU_LAUNCHES_H
#define ZN_CPU_LAUNCHES_H

#include "kv_cache.h"
#include "layout.h"
#include "program.h"

/* ---- launch_rows.c ---- */

zn_cpu_kernel zn_cpu_add, zn_cpu_glu, zn_cpu_norm, zn_cpu_softcap, zn_cpu_moe_combine;

/* Fills the launch's temporary with the sines and cosines that its ROPE node needs. */
zn_cpu_launch_runner zn_cpu_run_angles;
zn_cpu_launch_runner zn_cpu_run_rope;
uint64_t zn_cpu_angles_bytes(const zn_graph *graph, const zn_node *rope);

/* ---- launch_matmul.c ---- */

/* Runs MATMULs of one input. One may be followed by an ADD or an ACTIVATE of its output, or two
 * by a GLU of theirs. The temporary holds the input in 8 bits. */
zn_cpu_launch_runner zn_cpu_run_matmul;
uint64_t zn_cpu_matmul_temporary_bytes(const zn_value_desc *input);

/* ---- launch_experts.c ---- */

/* Runs MOE_MATMULs of one input and one routing: one, or two followed by a GLU of their outputs.
 * The temporary holds the inputs, sorted by expert. */
zn_cpu_launch_runner zn_cpu_run_experts;
uint64_t zn_cpu_experts_temporary_bytes(const zn_graph *graph, const zn_cpu_launch *launch);

/* ---- launch_recurrent.c ---- */

zn_cpu_launch_runner zn_cpu_run_causal_conv, zn_cpu_run_delta_rule;
size_t zn_cpu_delta_scratch(const zn_value_desc *state);

/* ---- launch_scan.c ---- */

zn_cpu_launch_runner zn_cpu_run_selective_scan;
size_t zn_cpu_scan_scratch(const zn_value_desc *state);

/* ---- launch_attention.c ---- */

/* The temporary holds partial results when sequences are split among threads. */
zn_cpu_launch_runner zn_cpu_run_attention;
uint64_t zn_cpu_attention_temporary_bytes(const zn_graph *graph, const zn_node *attention);
size_t zn_cpu_attention_scratch(const zn_value_desc *state);

/* ---- launch_indexer.c ---- */

zn_cpu_kernel zn_cpu_top_blocks;
size_t zn_cpu_top_blocks_scratch(const zn_graph *graph, const zn_node *node);

/* ---- launch_streams.c. The scratch of each is a row of its first input. ---- */

zn_cpu_kernel zn_cpu_gated_sum, zn_cpu_read_streams;

/* ---- launch_encoder.c ---- */

zn_cpu_kernel zn_cpu_layer_norm, zn_cpu_activate;
/* The temporary holds the keys and values, packed for the GEMM. */
zn_cpu_launch_runner zn_cpu_run_span_attention;
uint64_t zn_cpu_span_attention_temporary_bytes(const zn_graph *graph, const zn_node *node);
size_t zn_cpu_span_attention_scratch(const zn_graph *graph, const zn_node *node);

/* ---- launch_sample.c ---- */

zn_cpu_kernel zn_cpu_sample;
size_t zn_cpu_sample_scratch(size_t vocabulary);

/* ---- weights.c ---- */

typedef struct zn_cpu_packed {
    zn_layout layout;
    uint8_t *data;
} zn_cpu_packed;

uint64_t zn_cpu_packed_bytes(const zn_value_desc *weight);
/* A streamed matrix has whole pages to itself, so that a GPU's driver can pin it. */
uint64_t zn_cpu_packed_alignment(const zn_value_desc *weight);
zn_cpu_packed zn_cpu_packed_weight(const zn_program *program, uint32_t value);
/* Copies every weight that is to be packed into program->weights, reporting progress. */
zn_status zn_cpu_pack_weights(const zn_program *program, zn_error *err);
/* Reads a packed table, so that the file's copy need not stay in memory. Its scratch is a row. */
zn_cpu_launch_runner zn_cpu_run_packed_embed;

#endif
