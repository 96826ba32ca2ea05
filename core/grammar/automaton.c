/* The lazy DFA of constrained decoding: it builds a grammar's states and transitions on first
 * use. */
#include "grammar/automaton.h"

#include <stdlib.h>

/* A schema may be read in more ways at once than these. The rest are dropped, which narrows what
 * can be written and keeps it valid. */
enum { MAX_FRAMES = 2 * ZN_MAX_OPTIONS, MAX_TEXT_FRAMES = 32, MAX_EXPANSIONS = 1 << 15 };
enum { TABLE_BYTES = 256 * sizeof(uint32_t), MAX_TABLES_BYTES = 8 << 20, MAX_MEMORY = 64 << 20 };

size_t zn_automaton_memory(const zn_automaton *a) {
    return zn_pool_memory(&a->states) + zn_pool_memory(&a->kernels) + zn_pool_memory(&a->parents) +
           zn_pool_memory(&a->seen) + zn_pool_memory(&a->keys) + a->tables.size;
}

bool zn_automaton_failed(const zn_automaton *a) {
    return a->states.failed || a->kernels.failed || a->parents.failed || a->seen.failed ||
           a->keys.failed || a->tables.failed || a->pending.failed || a->round.failed ||
           a->readers.failed || a->scratch.failed || zn_automaton_memory(a) > MAX_MEMORY;
}

void zn_automaton_free(zn_automaton *a) {
    zn_pool_free(&a->states);
    zn_pool_free(&a->kernels);
    zn_pool_free(&a->parents);
    zn_pool_free(&a->seen);
    zn_pool_free(&a->keys);
    zn_buffer_free(&a->tables);
    zn_buffer_free(&a->pending);
    zn_buffer_free(&a->round);
    zn_buffer_free(&a->readers);
    zn_buffer_free(&a->scratch);
}

/* ---- Sets of frames ---- */

static int compare_frames(const void *a, const void *b) {
    const uint32_t *x = a, *y = b;
    if (*x != *y) return *x < *y ? -1 : 1;
    return memcmp(a, b, sizeof(zn_frame));
}

static void sort_frames(zn_buffer *frames) {
    size_t n = ZN_LENGTH(zn_frame, *frames);
    if (n > 1) qsort(frames->data, n, sizeof(zn_frame), compare_frames);
}

static uint32_t unite_parents(zn_automaton *a, const zn_frame *frames, size_t n) {
    zn_buffer_truncate(&a->scratch, 0);
    for (size_t i = 0; i < n && ZN_LENGTH(zn_frame, a->scratch) < MAX_FRAMES; i++)
        if (i == 0 || frames[i].parents != frames[i - 1].parents)
            zn_buffer_append(&a->scratch, zn_pool_data(&a->parents, frames[i].parents),
                             zn_pool_size(&a->parents, frames[i].parents));
    sort_frames(&a->scratch);
    zn_frame *all = ZN_ITEMS(zn_frame, a->scratch);
    size_t n_kept = 0;
    for (size_t i = 0; i < ZN_LENGTH(zn_frame, a->scratch) && n_kept < MAX_FRAMES; i++)
        if (i == 0 || compare_frames(&all[i], &all[n_kept - 1]) != 0) all[n_kept++] = all[i];
    return zn_pool_add(&a->parents, all, n_kept * sizeof *all);
}

/* Frames that differ only in their parents become one. Without that, a choice inside itself would
 * double the state at each level. */
static void merge(zn_automaton *a, zn_buffer *buffer) {
    sort_frames(buffer);
    zn_frame *frames = ZN_ITEMS(zn_frame, *buffer);
    size_t n = ZN_LENGTH(zn_frame, *buffer), n_kept = 0;
    for (size_t first = 0, end = 0; first < n; first = end) {
        while (end < n && memcmp(&frames[first], &frames[end], offsetof(zn_frame, parents)) == 0)
            end++;
        zn_frame frame = frames[first];
        if (frame.parents != frames[end - 1].parents)
            frame.parents = unite_parents(a, frames + first, end - first);
        frames[n_kept++] = frame;
    }
    zn_buffer_truncate(buffer, n_kept * sizeof *frames);
}

/* ---- From rule to rule ---- */

static void enter(zn_automaton *a, zn_rule rule, uint32_t parents) {
    if (rule != ZN_EMPTY && zn_rule_at(a->grammar, rule)->live)
        zn_automaton_add(a, (zn_frame){.rule = rule, .task = ZN_ENTER, .parents = parents});
}

void zn_automaton_call(zn_automaton *a, zn_rule rule, zn_frame then) {
    then.task = ZN_RESUME;
    enter(a, rule, zn_pool_add(&a->parents, &then, sizeof then));
}

/* The empty sequence has nothing to do but resume its parents. */
void zn_automaton_return(zn_automaton *a, const zn_frame *frame) {
    zn_automaton_add(a, (zn_frame){.rule = ZN_EMPTY, .task = ZN_RESUME, .parents = frame->parents});
}

static void resume_parents(zn_automaton *a, const zn_frame *frame) {
    if (frame->task == ZN_RESUME)
        zn_buffer_append(&a->pending, zn_pool_data(&a->parents, frame->parents),
                         zn_pool_size(&a->parents, frame->parents));
}

static void expand_sequence(zn_automaton *a, const zn_rule_node *node, zn_frame frame) {
    while (frame.at < node->count) {
        zn_rule part = node->parts[frame.at++];
        if (frame.at == node->count)
            enter(a, part, frame.parents);
        else
            zn_automaton_call(a, part, frame);
        if (!zn_rule_at(a->grammar, part)->nullable) return;
    }
    resume_parents(a, &frame);
}

static void expand_repeat(zn_automaton *a, const zn_rule_node *node, zn_frame frame) {
    if (frame.at >= node->min || node->nullable) resume_parents(a, &frame);
    if (frame.at == node->max) return;
    frame.at += node->max != ZN_NO_LIMIT || frame.at < node->min;
    zn_automaton_call(a, node->parts[0], frame);
}

static void wait_in_words(zn_automaton *a, const zn_rule_node *node, zn_frame frame) {
    frame.task = ZN_READ;
    frame.low += node->words[frame.low].text.size == frame.at;
    if (frame.low < frame.high) zn_automaton_add(a, frame);
}

static void expand(zn_automaton *a, zn_frame frame) {
    const zn_rule_node *node = zn_rule_at(a->grammar, frame.rule);
    switch (node->kind) {
    case ZN_RULE_CHOICE:
        if (frame.rule == ZN_NEVER) zn_automaton_add(a, (zn_frame){.task = ZN_READ});
        for (uint32_t i = 0; i < node->count; i++) enter(a, node->parts[i], frame.parents);
        break;
    case ZN_RULE_SEQUENCE: expand_sequence(a, node, frame); break;
    case ZN_RULE_REPEAT: expand_repeat(a, node, frame); break;
    case ZN_RULE_WORDS:
        frame.high = node->count;
        wait_in_words(a, node, frame);
        break;
    case ZN_RULE_TEXT: zn_text_enter(a, frame); break;
    case ZN_RULE_MEMBERS: zn_members_expand(a, frame); break;
    }
}

/* Outer rules go first, so that all who enter a rule do so together, and are merged. */
static uint32_t urgency(const zn_automaton *a, const zn_frame *frame) {
    if (frame->task == ZN_ENTER) return zn_rule_at(a->grammar, frame->rule)->rank;
    return frame->task == ZN_RESUME ? UINT32_MAX : 0;
}

static size_t expand_most_urgent(zn_automaton *a) {
    zn_buffer round = a->pending;
    a->pending = a->round;
    a->round = round;
    zn_buffer_truncate(&a->pending, 0);
    merge(a, &a->round);
    const zn_frame *frames = ZN_ITEMS(zn_frame, a->round);
    size_t n = ZN_LENGTH(zn_frame, a->round);
    uint32_t most = 0;
    for (size_t i = 0; i < n; i++)
        if (urgency(a, &frames[i]) > most) most = urgency(a, &frames[i]);
    for (size_t i = 0; i < n && ZN_LENGTH(zn_frame, a->pending) < MAX_EXPANSIONS / 2; i++) {
        if (frames[i].task == ZN_READ || frames[i].task == ZN_JUDGE)
            zn_buffer_append(&a->readers, &frames[i], sizeof *frames);
        else if (urgency(a, &frames[i]) < most)
            zn_automaton_add(a, frames[i]);
        else
            expand(a, frames[i]);
    }
    return n;
}

static uint32_t make_state(zn_automaton *a) {
    zn_buffer_truncate(&a->readers, 0);
    for (size_t n = 0; a->pending.size && (n < MAX_EXPANSIONS || !a->readers.size);)
        n += expand_most_urgent(a);
    merge(a, &a->readers);
    zn_frame *frames = ZN_ITEMS(zn_frame, a->readers);
    uint32_t n_kept = 0, n_texts = 0, flag = 0;
    for (size_t i = 0; i < ZN_LENGTH(zn_frame, a->readers) && n_kept < MAX_FRAMES; i++) {
        bool is_text = zn_rule_at(a->grammar, frames[i].rule)->kind == ZN_RULE_TEXT;
        if (is_text && ++n_texts > MAX_TEXT_FRAMES) continue;
        if (frames[i].task == ZN_JUDGE) flag = ZN_TO_JUDGE;
        frames[n_kept++] = frames[i];
    }
    uint32_t state = zn_pool_add(&a->states, frames, n_kept * sizeof *frames);
    return zn_automaton_failed(a) ? 0 : state | flag;
}

uint32_t zn_automaton_close(zn_automaton *a) {
    uint32_t kernel = zn_pool_add(&a->kernels, a->pending.data, a->pending.size);
    if (kernel && !a->kernels.records[kernel].note) {
        uint32_t result = make_state(a);
        a->kernels.records[kernel].note = result + 1;
        a->kernels.failed = zn_automaton_memory(a) > MAX_MEMORY;
    }
    zn_buffer_truncate(&a->pending, 0);
    return kernel ? a->kernels.records[kernel].note - 1 : 0;
}

/* ---- From byte to byte ---- */

static uint32_t first_word_from(const zn_rule_node *node, const zn_frame *frame, unsigned byte) {
    uint32_t low = frame->low, high = frame->high;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if ((uint8_t)node->words[middle].text.data[frame->at] < byte)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool zn_words_narrow(const zn_rule_node *node, zn_frame *frame, uint8_t byte) {
    frame->low = first_word_from(node, frame, byte);
    frame->high = first_word_from(node, frame, byte + 1);
    frame->at++;
    return frame->low < frame->high;
}

static void read_byte(zn_automaton *a, zn_frame frame, uint8_t byte) {
    const zn_rule_node *node = zn_rule_at(a->grammar, frame.rule);
    if (node->kind == ZN_RULE_TEXT) zn_text_read(a, frame, byte);
    if (node->kind == ZN_RULE_MEMBERS) zn_members_read(a, frame, byte);
    if (node->kind != ZN_RULE_WORDS || !zn_words_narrow(node, &frame, byte)) return;
    if (node->words[frame.low].text.size == frame.at) zn_automaton_return(a, &frame);
    wait_in_words(a, node, frame);
}

/* The first table stays empty, for all the states that have none. */
static uint32_t add_table(zn_automaton *a) {
    uint32_t offset = ZN_LENGTH(uint32_t, a->tables);
    void *table =
        a->tables.size < MAX_TABLES_BYTES ? zn_buffer_extend(&a->tables, TABLE_BYTES) : NULL;
    if (table) memset(table, 0, TABLE_BYTES);
    return table ? offset : 0;
}

uint32_t zn_automaton_learn(zn_automaton *a, uint32_t state, uint8_t byte) {
    size_t n;
    const zn_frame *frames = zn_frames_of(&a->states, state, &n);
    for (size_t i = 0; i < n; i++) read_byte(a, frames[i], byte);
    uint32_t result = a->pending.size ? zn_automaton_close(a) : 0;
    zn_record *record = &a->states.records[state];
    if (!record->note) record->note = add_table(a);
    if (record->note) ZN_ITEMS(uint32_t, a->tables)[record->note + byte] = result + 1;
    return result;
}

uint32_t zn_automaton_judge(zn_automaton *a, uint32_t result, zn_str text, bool record) {
    size_t n;
    const zn_frame *frames = zn_frames_of(&a->states, result & ~ZN_TO_JUDGE, &n);
    for (size_t i = 0; i < n; i++) {
        if (frames[i].task == ZN_JUDGE)
            zn_members_judge(a, frames[i], text, record);
        else
            zn_automaton_add(a, frames[i]);
    }
    return zn_automaton_close(a);
}

uint32_t zn_automaton_start(zn_automaton *a, const zn_grammar *grammar, zn_rule root) {
    *a = (zn_automaton){.grammar = grammar};
    add_table(a);
    const zn_frame end = {.rule = ZN_NEVER, .task = ZN_RESUME};
    zn_automaton_call(a, root, end);
    if (zn_rule_at(grammar, root)->nullable) zn_automaton_add(a, end);
    return zn_automaton_close(a);
}
