/* look.h: lookahead for the streaming parsers, in text that is still arriving. Every decision about
 * a reply goes through these, and waits while it could go either way, so none depends on where
 * tokens end. */
#ifndef ZN_CHAT_REPLY_LOOK_H
#define ZN_CHAT_REPLY_LOOK_H

#include "zinc_buffer.h"

typedef enum { ZN_MORE_TO_COME, ZN_CUT_OFF, ZN_TURN_OVER } zn_ending;

/* The text is valid UTF-8, with a NUL after it. */
typedef struct zn_ahead {
    const char *data;
    size_t size;
    zn_ending ending;
} zn_ahead;

typedef enum { ZN_NO, ZN_MAYBE, ZN_YES } zn_verdict_so_far;

/* Tells whether the word is at `at`, or what is there is its beginning. */
static inline zn_verdict_so_far zn_glimpse(zn_ahead text, size_t at, const char *word) {
    size_t length = strlen(word), left = text.size - at;
    if (memcmp(text.data + at, word, length < left ? length : left) != 0) return ZN_NO;
    return length <= left ? ZN_YES : ZN_MAYBE;
}

/* Does as zn_glimpse, but at the end of the turn a beginning is only that. */
static inline zn_verdict_so_far zn_look(zn_ahead text, size_t at, const char *word) {
    zn_verdict_so_far seen = word ? zn_glimpse(text, at, word) : ZN_NO;
    return seen == ZN_MAYBE && text.ending == ZN_TURN_OVER ? ZN_NO : seen;
}

static inline zn_verdict_so_far zn_either(zn_verdict_so_far a, zn_verdict_so_far b) {
    return a > b ? a : b;
}

static inline size_t zn_past_space(zn_ahead text, size_t at) {
    return at + strspn(text.data + at, " \t\r\n");
}

static inline zn_ahead zn_from(zn_ahead text, size_t at) {
    return (zn_ahead){text.data + at, text.size - at, text.ending};
}

/* A step of a reader returns one of these, or else the number of bytes that it took. */
#define ZN_WAITS SIZE_MAX
#define ZN_BREAKS (SIZE_MAX - 1)

/* This is the result of a step that cannot tell without more text. */
static inline size_t zn_undecided(zn_ahead text) {
    return text.ending == ZN_MORE_TO_COME ? ZN_WAITS : ZN_BREAKS;
}

#define ZN_WORD_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

#endif
