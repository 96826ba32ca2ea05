/* Matches a string rule's characters, in UTF-8 or as JSON escapes. A frame's `low` is its state in
 * the rule's automaton, and `at` counts characters. Part of a character stands for a range of them
 * that starts at `high`, and it is taken only if one of those leads on. */
#include <ctype.h>

#include "grammar/automaton.h"

/* A phase is one of these, plus the bytes or digits that are still to come. In a tail they no
 * longer matter: the character has been counted, and all such frames are alike. */
enum {
    BOUNDARY = 0x00,
    UTF8 = 0x10,
    UTF8_TAIL = 0x20,
    BACKSLASH = 0x30,
    HEX = 0x40,
    HEX_TAIL = 0x50,
    PAIR_BACKSLASH = 0x60,
    PAIR_U = 0x70,
    PAIR_HEX = 0x80, /* the first surrogate is in the upper half of `high` */
    LEFT = 0x0F,
};
enum { HIGH_SURROGATES = 0xD800, LOW_SURROGATES = 0xDC00, LAST_SURROGATE = 0xDFFF };

static uint32_t smaller(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

static uint32_t larger(uint32_t a, uint32_t b) {
    return a > b ? a : b;
}

/* Returns the state after one more character of that class, or 0 if no length in bounds could
 * follow. */
static uint32_t after_class(const zn_rule_node *node, const zn_frame *frame, uint32_t class) {
    if (frame->at >= node->max) return 0;
    uint32_t state = node->dfa->next[frame->low * node->dfa->n_classes + class];
    uint32_t count = frame->at + 1, missing = node->min - smaller(count, node->min);
    uint32_t distance = node->distances[(size_t)missing * node->dfa->n_states + state];
    return distance <= node->max - count ? state : 0;
}

static bool any_leads_on(const zn_rule_node *node, const zn_frame *frame, uint32_t first,
                         uint32_t last) {
    const zn_dfa *dfa = node->dfa;
    if (first > last || first > ZN_LAST_CODE) return false;
    for (uint32_t c = zn_dfa_class(dfa, first); c < dfa->n_classes && dfa->cuts[c] <= last; c++)
        if (after_class(node, frame, c)) return true;
    return false;
}

static void wait_in(zn_automaton *a, zn_frame frame, unsigned phase, uint32_t partial) {
    frame.phase = phase;
    frame.high = partial;
    zn_automaton_add(a, frame);
}

static void wait_at_boundary(zn_automaton *a, const zn_rule_node *node, zn_frame frame) {
    if (any_leads_on(node, &frame, 0, ZN_LAST_CODE)) wait_in(a, frame, BOUNDARY, 0);
}

static void wait_in_tail(zn_automaton *a, const zn_rule_node *node, zn_frame frame, unsigned tail) {
    if (tail & LEFT) {
        wait_in(a, frame, tail, 0);
        return;
    }
    if (frame.at >= node->min && node->dfa->distance[frame.low] == 0)
        zn_automaton_return(a, &frame);
    wait_at_boundary(a, node, frame);
}

/* Counts the character if the whole range acts alike and leads on. */
static bool take_range(zn_automaton *a, const zn_rule_node *node, zn_frame frame, uint32_t first,
                       uint32_t last, unsigned tail) {
    uint32_t class = zn_dfa_class(node->dfa, first);
    frame.low = last < node->dfa->cuts[class + 1] ? after_class(node, &frame, class) : 0;
    if (!frame.low) return false;
    frame.at += node->max != ZN_NO_LIMIT || frame.at < node->min;
    wait_in_tail(a, node, frame, tail);
    return true;
}

/* `least` rules out the forms that are longer than they need be. */
static void take_utf8(zn_automaton *a, const zn_rule_node *node, zn_frame frame, uint32_t first,
                      unsigned n_left, uint32_t least) {
    uint32_t last = first + (1U << 6 * n_left) - 1;
    if (first >= least && take_range(a, node, frame, first, last, UTF8_TAIL + n_left)) return;
    if (n_left && any_leads_on(node, &frame, larger(first, least), last))
        wait_in(a, frame, UTF8 + n_left, first);
}

static const uint32_t least_code[] = {0, 0x80, 0x800, 0x10000}; /* by bytes after the first */

static void read_at_boundary(zn_automaton *a, const zn_rule_node *node, zn_frame frame,
                             uint8_t byte) {
    if (node->escapes != ZN_ESCAPE_NONE && (byte < ' ' || byte == '"' || byte == '\\')) {
        if (byte == '\\') wait_in(a, frame, BACKSLASH, 0);
    } else if (byte < 0x80) {
        take_range(a, node, frame, byte, byte, BOUNDARY);
    } else if (byte >= 0xC0 && byte < 0xF8) {
        unsigned n = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
        take_utf8(a, node, frame, (byte & 0x3FU >> n) << 6 * n, n, least_code[n]);
    }
}

static void read_escape(zn_automaton *a, const zn_rule_node *node, zn_frame frame, uint8_t byte) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (node->escapes == ZN_ESCAPE_KEY && (byte == 'u' || byte == '/')) return;
    if (byte == 'u') wait_in(a, frame, HEX + 4, 0);
    const char *letter = byte ? strchr(letters, byte) : NULL;
    uint32_t code = letter ? (uint8_t)meanings[letter - letters] : 0;
    if (code) take_range(a, node, frame, code, code, BOUNDARY);
}

static uint32_t code_of_pair(uint32_t high, uint32_t low) {
    return 0x10000 + ((high - HIGH_SURROGATES) << 10) + (low - LOW_SURROGATES);
}

static void take_hex(zn_automaton *a, const zn_rule_node *node, zn_frame frame, uint32_t first,
                     unsigned n_left) {
    uint32_t last = first + (1U << 4 * n_left) - 1;
    if (take_range(a, node, frame, first, last, HEX_TAIL + n_left)) return;
    uint32_t from = larger(first, HIGH_SURROGATES), to = smaller(last, LOW_SURROGATES - 1);
    bool as_pair = from <= to && any_leads_on(node, &frame, code_of_pair(from, LOW_SURROGATES),
                                              code_of_pair(to, LAST_SURROGATE));
    if (n_left == 0 && as_pair) wait_in(a, frame, PAIR_BACKSLASH, first << 16);
    if (n_left > 0 && (as_pair || any_leads_on(node, &frame, first, last)))
        wait_in(a, frame, HEX + n_left, first);
}

static void take_second_hex(zn_automaton *a, const zn_rule_node *node, zn_frame frame,
                            uint32_t both, unsigned n_left) {
    uint32_t first = both & 0xFFFF, last = first + (1U << 4 * n_left) - 1;
    if (last < LOW_SURROGATES || first > LAST_SURROGATE) return;
    uint32_t from = code_of_pair(both >> 16, larger(first, LOW_SURROGATES));
    uint32_t to = code_of_pair(both >> 16, smaller(last, LAST_SURROGATE));
    if (first >= LOW_SURROGATES && take_range(a, node, frame, from, to, HEX_TAIL + n_left)) return;
    if (n_left && any_leads_on(node, &frame, from, to)) wait_in(a, frame, PAIR_HEX + n_left, both);
}

static void read_digit(zn_automaton *a, const zn_rule_node *node, zn_frame frame, uint8_t byte) {
    unsigned kind = frame.phase & ~LEFT, n_left = (frame.phase & LEFT) - 1;
    uint32_t digit = byte <= '9' ? byte - '0' : (byte | 0x20) - 'a' + 10;
    uint32_t partial = frame.high + (digit << 4 * n_left);
    if (kind == HEX_TAIL) wait_in_tail(a, node, frame, HEX_TAIL + n_left);
    if (kind == HEX) take_hex(a, node, frame, partial, n_left);
    if (kind == PAIR_HEX) take_second_hex(a, node, frame, partial, n_left);
}

void zn_text_read(zn_automaton *a, zn_frame frame, uint8_t byte) {
    const zn_rule_node *node = zn_rule_at(a->grammar, frame.rule);
    unsigned n = frame.phase & LEFT;
    bool continues = (byte & 0xC0) == 0x80;
    switch (frame.phase & ~LEFT) {
    case BOUNDARY: read_at_boundary(a, node, frame, byte); break;
    case BACKSLASH: read_escape(a, node, frame, byte); break;
    case UTF8:
        if (continues && n > 0)
            take_utf8(a, node, frame, frame.high + ((byte & 0x3FU) << 6 * (n - 1)), n - 1,
                      least_code[n]);
        break;
    case UTF8_TAIL:
        if (continues) wait_in_tail(a, node, frame, frame.phase - 1);
        break;
    case PAIR_BACKSLASH:
        if (byte == '\\') wait_in(a, frame, PAIR_U, frame.high);
        break;
    case PAIR_U:
        if (byte == 'u') wait_in(a, frame, PAIR_HEX + 4, frame.high);
        break;
    default:
        if (isxdigit(byte) && n > 0) read_digit(a, node, frame, byte);
    }
}

void zn_text_enter(zn_automaton *a, zn_frame frame) {
    const zn_rule_node *node = zn_rule_at(a->grammar, frame.rule);
    frame.task = ZN_READ;
    frame.low = node->dfa->start;
    wait_at_boundary(a, node, frame);
}

uint32_t zn_text_plain_room(const zn_grammar *grammar, const zn_frame *frame) {
    const zn_rule_node *node = zn_rule_at(grammar, frame->rule);
    bool open =
        node->kind == ZN_RULE_TEXT && frame->phase == BOUNDARY && node->dfa->open[frame->low];
    return open ? node->max - frame->at : 0;
}
