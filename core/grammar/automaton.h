/* automaton.h: a grammar as a lazy deterministic automaton (DFA) over bytes, made as it is used.
 *
 * A frame is a place in one rule, with the set of frames that go on when that rule ends. A state is
 * the set of frames that can take the next byte. Equal sets have one number, so a step that was
 * taken before is one look-up. Every frame can reach the text's end, so no state is a dead end.
 * Threads: one at a time. */
#ifndef ZN_GRAMMAR_AUTOMATON_H
#define ZN_GRAMMAR_AUTOMATON_H

#include "grammar/rules.h"

typedef enum {
    ZN_READ,   /* waits for a byte; in ZN_NEVER, for the text's end */
    ZN_ENTER,  /* stands for the rule's texts that are not empty */
    ZN_RESUME, /* a part of the rule has just ended */
    ZN_JUDGE,  /* a free key has just ended: see zn_automaton_judge */
} zn_task;

typedef struct zn_frame {
    zn_rule rule;
    uint16_t task, phase;
    uint32_t at;         /* parts, repeats, bytes or characters so far */
    uint32_t low, high;  /* the words that still fit; for a text, its state and partial character */
    uint32_t seen, keys; /* an object's declared and free members so far */
    uint32_t parents;
} zn_frame;

/* State 0 is dead. This bit of a step's result says that the state holds a ZN_JUDGE frame. */
#define ZN_TO_JUDGE 0x80000000U
/* In `keys` this means that some were not recorded, so no further free key can be told from
 * them. */
#define ZN_UNKNOWN_KEYS UINT32_MAX

typedef struct zn_automaton {
    const zn_grammar *grammar;
    zn_pool states;  /* the note is where its 256 results, each plus 1, start in `tables` */
    zn_pool kernels; /* what a byte leaves of a state; the note is the result, plus 1 */
    zn_pool parents, seen;
    zn_pool keys; /* the number of the record before, then a key */
    zn_buffer tables, pending, round, readers, scratch;
} zn_automaton;

/* Fills in *a and returns the first state. */
uint32_t zn_automaton_start(zn_automaton *a, const zn_grammar *grammar, zn_rule root);
void zn_automaton_free(zn_automaton *a);
/* Once it is out of memory, or far over its limit, every step leads to the dead state. */
bool zn_automaton_failed(const zn_automaton *a);
size_t zn_automaton_memory(const zn_automaton *a);
/* Forgets all but this state, and returns its new number. */
uint32_t zn_automaton_shrink(zn_automaton *a, uint32_t state);

/* The frames are valid until a new state is made. */
static inline const zn_frame *zn_frames_of(const zn_pool *pool, uint32_t set, size_t *n) {
    *n = zn_pool_size(pool, set) / sizeof(zn_frame);
    return zn_pool_data(pool, set);
}

uint32_t zn_automaton_learn(zn_automaton *a, uint32_t state, uint8_t byte);

/* The state must not be dead. */
static inline uint32_t zn_automaton_step(zn_automaton *a, uint32_t state, uint8_t byte) {
    uint32_t known = ZN_ITEMS(uint32_t, a->tables)[a->states.records[state].note + byte];
    return known ? known - 1 : zn_automaton_learn(a, state, byte);
}

/* States hold nothing of a free key while it is read, or no two would be alike. This goes on from
 * a ZN_TO_JUDGE result, given all the text so far, if the key is new to its object. */
uint32_t zn_automaton_judge(zn_automaton *a, uint32_t result, zn_str text, bool record);

/* ---- For making a state ---- */

static inline void zn_automaton_add(zn_automaton *a, zn_frame frame) {
    zn_buffer_append(&a->pending, &frame, sizeof frame);
}

/* Starts `rule`, after which `then` resumes. */
void zn_automaton_call(zn_automaton *a, zn_rule rule, zn_frame then);
/* Notes that the frame's rule may end here. */
void zn_automaton_return(zn_automaton *a, const zn_frame *frame);
/* Returns the result that the added frames lead to. */
uint32_t zn_automaton_close(zn_automaton *a);

/* Keeps the frame's words that have this byte next. It returns false if there are none. */
bool zn_words_narrow(const zn_rule_node *node, zn_frame *frame, uint8_t byte);

/* text.c defines these. */
void zn_text_enter(zn_automaton *a, zn_frame frame);
void zn_text_read(zn_automaton *a, zn_frame frame, uint8_t byte);
/* If the frame takes any run of plain characters up to some length, this returns that length, and
 * otherwise 0. */
uint32_t zn_text_plain_room(const zn_grammar *grammar, const zn_frame *frame);

/* members.c defines these. */
void zn_members_expand(zn_automaton *a, zn_frame frame);
void zn_members_read(zn_automaton *a, zn_frame frame, uint8_t byte);
void zn_members_judge(zn_automaton *a, zn_frame frame, zn_str text, bool record);

#endif
