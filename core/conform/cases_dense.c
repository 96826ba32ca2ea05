/* cases_dense.c: the self-test of what every model runs. It is one program of parts that do not
 * depend on each other, so each keeps its own tolerance, and those that the module declines are
 * left out. Every kernel here costs a new user some compiling. */
#include <stdlib.h>

#include "conform/paged.h"
#include "conform/sampler.h"

enum { WIDTH = 256, HIDDEN_WIDTH = 512, OUTPUTS = 83, VOCABULARY = 1027 };

/* With 64 rows or fewer, a GPU may not use its kernels for long prompts. */
enum { PROMPT_ROWS = 69 };

/* Values and segments are ZN_NONE if their parts were declined. */
typedef struct parts {
    zn_paged paged;
    zn_sampler sampler;
    uint32_t ids;
    uint32_t attention_segment, row_segment, sample_segment;
} parts;

static uint32_t open_segment(zn_trial *t) {
    if (t->segments[t->desc.n_segments - 1].nodes.n > 0) zn_trial_new_segment(t);
    return t->desc.n_segments - 1;
}

static uint32_t norm_and_rotate(zn_trial *t, const zn_paged *paged, uint32_t x, uint32_t omega) {
    x = zn_trial_norm(t, x, paged->head_dim);
    x = zn_trial_op(t, ZN_OP_ROPE, ZN_OPERANDS(x, paged->positions, omega));
    zn_trial_attr(t, ZN_ATTR_HEAD_DIM, paged->head_dim);
    return x;
}

static void add_attention(zn_trial *t, parts *p, uint32_t rotates) {
    zn_paged *paged = &p->paged;
    *paged =
        (zn_paged){.heads = 4, .kv_heads = 2, .head_dim = 128, .state_type = ZN_F16, .alone = true};
    zn_paged_begin(t, paged);
    p->attention_segment = open_segment(t);
    uint32_t q = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, paged->heads * paged->head_dim);
    uint32_t k = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, paged->kv_heads * paged->head_dim);
    uint32_t v = zn_trial_input(t, ZN_F32, ZN_TRIAL_T, paged->kv_heads * paged->head_dim);
    if (rotates) {
        uint32_t omega = zn_trial_frequencies(t, paged->head_dim / 2);
        q = norm_and_rotate(t, paged, q, omega);
        k = norm_and_rotate(t, paged, k, omega);
    }
    zn_trial_output(t, zn_paged_attend(t, paged, q, k, v));
}

static uint32_t row_input(zn_trial *t, parts *p, uint32_t type, uint32_t columns) {
    if (p->row_segment == ZN_NONE) p->row_segment = open_segment(t);
    return zn_trial_input(t, type, ZN_TRIAL_T, columns);
}

static void add_gated(zn_trial *t, parts *p, uint32_t type) {
    uint32_t h = zn_trial_norm(t, row_input(t, p, ZN_F32, WIDTH), 0);
    uint32_t gate = zn_trial_linear(t, h, type, HIDDEN_WIDTH, false);
    uint32_t up = zn_trial_linear(t, h, type, HIDDEN_WIDTH, false);
    zn_trial_output(t, zn_trial_glu(t, ZN_ACT_SILU, gate, up));
}

static uint32_t matmul(zn_trial *t, parts *p, uint32_t type) {
    return zn_trial_linear(t, row_input(t, p, ZN_F32, HIDDEN_WIDTH), type, OUTPUTS, false);
}

static void add_matmul(zn_trial *t, parts *p, uint32_t type) {
    zn_trial_output(t, matmul(t, p, type));
}

static void add_residual(zn_trial *t, parts *p, uint32_t type) {
    uint32_t x = row_input(t, p, ZN_F32, OUTPUTS), y = matmul(t, p, type);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(x, y)));
}

static void add_embedding(zn_trial *t, parts *p, uint32_t type) {
    p->ids = row_input(t, p, ZN_I32, 1);
    uint32_t table = zn_trial_weight(t, type, OUTPUTS, WIDTH);
    zn_trial_output(t, zn_trial_op(t, ZN_OP_EMBED, ZN_OPERANDS(table, p->ids)));
}

static void add_sampler(zn_trial *t, parts *p, uint32_t vocabulary) {
    p->sample_segment = open_segment(t);
    zn_sampler_limit(t, 1);
    p->sampler = zn_sampler_add(t, zn_trial_input(t, ZN_F32, ZN_TRIAL_O, vocabulary), false);
}

/* Adds a part, and takes it back if the module declines it. */
static bool offer(zn_trial *t, parts *p, void (*add)(zn_trial *, parts *, uint32_t),
                  uint32_t argument) {
    zn_trial *before = zn_trial_allocate(t, sizeof *t);
    if (!before) return false;
    *before = *t;
    const parts parts_before = *p;
    add(t, p, argument);
    bool claimed = zn_trial_is_claimed(t);
    if (!claimed) {
        for (uint32_t v = before->graph.n_values; v < t->graph.n_values; v++)
            free(t->values[v].memory);
        *t = *before;
        *p = parts_before;
    }
    free(before);
    return claimed;
}

static void run_parts(zn_trial *t, parts *p) {
    enum { SAMPLES = 14, FEW_ROWS = 13 };
    t->dims[ZN_TRIAL_T] = PROMPT_ROWS;
    if (p->ids != ZN_NONE) zn_trial_fill_indices(t, p->ids, OUTPUTS);
    /* Attention runs first, since a program with state runs nothing until that state has pages. */
    if (p->attention_segment != ZN_NONE) zn_paged_run_briefly(t, &p->paged);
    if (p->row_segment != ZN_NONE) {
        zn_trial_run_rows(t, p->row_segment, PROMPT_ROWS, "matrices");
        zn_trial_run_rows(t, p->row_segment, 1, "matrix by vector");
        zn_trial_run_rows(t, p->row_segment, FEW_ROWS, "a few rows");
    }
    for (int i = 0; p->sample_segment != ZN_NONE && i < SAMPLES && zn_trial_ok(t); i++)
        zn_sampler_run(t, &p->sampler, p->sample_segment, p->sampler.logits, 1);
}

void zn_conform_brief_dense(zn_trial *t) {
    if (!zn_trial_begin(t, ZN_SELF_TEST_DENSE)) return;
    t->dim_max[ZN_TRIAL_T] = PROMPT_ROWS;
    parts p = {.ids = ZN_NONE,
               .attention_segment = ZN_NONE,
               .row_segment = ZN_NONE,
               .sample_segment = ZN_NONE};
    if (!offer(t, &p, add_attention, true)) offer(t, &p, add_attention, false);
    if (!offer(t, &p, add_gated, ZN_Q4_K)) offer(t, &p, add_matmul, ZN_Q4_K);
    if (!offer(t, &p, add_residual, ZN_Q6_K) && !offer(t, &p, add_matmul, ZN_Q6_K)) {
        offer(t, &p, add_matmul, ZN_Q8_0);
        offer(t, &p, add_matmul, ZN_F16);
        offer(t, &p, add_matmul, ZN_F32);
    }
    offer(t, &p, add_embedding, ZN_Q4_K);
    offer(t, &p, add_sampler, VOCABULARY);
    /* If the module claimed nothing, this node gets its reason reported. */
    if (t->graph.n_nodes == 0) add_matmul(t, &p, ZN_F32);
    if (zn_trial_start(t)) run_parts(t, &p);
    zn_trial_end(t);
}
