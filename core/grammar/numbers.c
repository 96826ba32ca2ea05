/* JSON Schema's numeric bounds, as a DFA that compares digits with those of the two ends. Reading a
 * decimal keeps order, so one between the ends' own decimals is read as a double between them. */
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "grammar/dfa.h"
#include "grammar/rules.h"
#include "zinc_error.h"

/* Above 15 digits a double has no room for a fraction, and rounding might cross an end. */
enum { MAX_WHOLE = 19, MAX_WHOLE_WITH_FRACTION = 15, MAX_FRACTION = 20, MAX_EXPONENT = 2 };

typedef struct {
    char digits[MAX_WHOLE + 2 * MAX_FRACTION + 4]; /* with no point and no zeros after the last */
    uint32_t n_whole, n_digits;
} decimal;

/* This holds the magnitudes that go with one sign. */
typedef struct {
    bool exists;
    bool may_shrink, may_grow; /* by an exponent, which then cannot leave the range */
    decimal ends[2];
} side;

typedef struct {
    side sides[2]; /* positive, negative */
    bool integers_only;
} bounds;

typedef enum { START, SIGNED, ZERO, WHOLE, FRACTION, LETTER, EXPONENT } phase;

typedef struct {
    uint8_t phase, negative;
    uint8_t n_digits; /* in this phase */
    int8_t order[2];  /* of the digits so far against each end's */
} place;

static decimal decimal_of(long double magnitude) {
    decimal d = {0};
    int precision = 0;
    snprintf(d.digits, sizeof d.digits, "%.0Lf", magnitude);
    d.n_whole = strlen(d.digits);
    bool exact = magnitude == floorl(magnitude);
    while (!exact && precision < 2 * MAX_FRACTION) {
        snprintf(d.digits, sizeof d.digits, "%.*f", ++precision, (double)magnitude);
        exact = strtod(d.digits, NULL) == (double)magnitude;
        d.n_whole = strcspn(d.digits, ".");
    }
    if (precision) memmove(d.digits + d.n_whole, d.digits + d.n_whole + 1, precision + 1);
    d.n_digits = d.n_whole + precision;
    if (!exact) d.digits[d.n_digits++] = '1'; /* stands for the rest */
    return d;
}

static side side_of(long double low, long double high, long double limit, bool integers_only) {
    side s = {.may_shrink = low <= DBL_MIN, .may_grow = high == INFINITY};
    low = fmaxl(integers_only ? ceill(low) : low, 0);
    high = fminl(integers_only ? floorl(high) : high, limit);
    s.exists = low <= high;
    if (!s.exists) return s;
    s.ends[0] = decimal_of(fabsl(low));
    s.ends[1] = decimal_of(fabsl(high));
    return s;
}

static void compare_digit(const side *s, place *p, int digit) {
    for (int i = 0; i < 2; i++) {
        const decimal *end = &s->ends[i];
        uint32_t at = p->n_digits + (p->phase == FRACTION ? end->n_whole : 0);
        int other = at < end->n_digits ? end->digits[at] : '0';
        if (p->order[i] == 0) p->order[i] = (int8_t)((digit > other) - (digit < other));
    }
    p->n_digits++;
}

/* Once the whole part has ended, its length counts for more than its digits. */
static void end_whole_part(const side *s, place *p) {
    for (int i = 0; i < 2; i++)
        if (p->n_digits != s->ends[i].n_whole)
            p->order[i] = p->n_digits > s->ends[i].n_whole ? 1 : -1;
    p->n_digits = 0;
}

static bool may_end(const bounds *b, place p) {
    const side *s = &b->sides[p.negative];
    if (p.n_digits == 0 || p.phase == EXPONENT) return p.n_digits > 0;
    if (p.phase != FRACTION) end_whole_part(s, &p);
    bool short_of_low = s->ends[0].n_whole + p.n_digits < s->ends[0].n_digits;
    return p.order[1] <= 0 && (p.order[0] > 0 || (p.order[0] == 0 && !short_of_low));
}

static bool take_digit(const side *s, place *p, int digit) {
    if (p->phase == LETTER && !s->may_grow) return false;
    if (p->phase >= LETTER) {
        p->phase = EXPONENT;
        return ++p->n_digits <= MAX_EXPONENT;
    }
    if (p->phase == ZERO || !s->exists) return false;
    if (p->phase < ZERO) p->phase = digit == '0' ? ZERO : WHOLE;
    compare_digit(s, p, digit);
    return p->n_digits <= (p->phase == FRACTION ? MAX_FRACTION : s->ends[1].n_whole);
}

static bool take(const bounds *b, place *p, uint32_t code) {
    const side *s = &b->sides[p->negative];
    if (code >= '0' && code <= '9') return take_digit(s, p, (int)code);
    if (code == '-' && p->phase == START) {
        *p = (place){.phase = SIGNED, .negative = true};
        return true;
    }
    if (p->phase == LETTER) {
        p->phase = EXPONENT;
        return (code == '-' && s->may_shrink) || (code == '+' && s->may_grow);
    }
    bool whole = p->phase == ZERO || p->phase == WHOLE;
    if (b->integers_only || (whole && p->n_digits > MAX_WHOLE_WITH_FRACTION)) return false;
    if (code == '.' && whole) {
        end_whole_part(s, p);
        p->phase = FRACTION;
        return true;
    }
    if ((code != 'e' && code != 'E') || p->phase == EXPONENT || !may_end(b, *p)) return false;
    *p = (place){.phase = LETTER, .negative = p->negative};
    return true;
}

static size_t next_place(void *user, zn_str state, uint32_t code, zn_buffer *out) {
    place p = *(const place *)state.data;
    if (take(user, &p, code)) zn_buffer_append(out, &p, sizeof p);
    return 0;
}

static bool place_accepts(void *user, zn_str state) {
    return may_end(user, *(const place *)state.data);
}

const zn_dfa *zn_dfa_of_numbers(zn_grammar *g, zn_range range, bool integers_only) {
    char key[96];
    size_t size = snprintf(key, sizeof key, "%La %La %d", range.low, range.high, integers_only);
    const zn_dfa *dfa = zn_grammar_recall(g, ZN_MEMO_NUMBERS, key, size);
    if (dfa) return dfa;
    /* A long double is only a double on Apple's chips, and INT64_MAX would round up. */
    long double most = fminl(0x1p63L - 1, nextafterl(0x1p63L, 0));
    bounds b = {{side_of(range.low, range.high, most, integers_only),
                 side_of(-range.high, -range.low, -(long double)INT64_MIN, integers_only)},
                integers_only};
    b.sides[1].exists &= range.low < 0; /* or a minus could lead to nothing but zero */
    static const uint32_t cuts[] = {'+', ',', '-', '.', '/', '0', '1', '2', '3', '4',
                                    '5', '6', '7', '8', '9', ':', 'E', 'F', 'e', 'f'};
    const place start = {.phase = START};
    dfa = zn_dfa_explore(g, &(zn_dfa_source){.start = {(const char *)&start, sizeof start},
                                             .cuts = cuts,
                                             .n_cuts = ZN_COUNT(cuts),
                                             .next = next_place,
                                             .accepts = place_accepts,
                                             .user = &b});
    zn_grammar_remember(g, ZN_MEMO_NUMBERS, key, size, dfa);
    return dfa;
}
