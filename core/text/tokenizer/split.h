/* split.h: the pre-tokenizers of byte-level BPE, which cut text into words that merge separately.
 * Threads: a pretokenizer never changes, so any number may use it at once. */
#ifndef ZN_TEXT_SPLIT_H
#define ZN_TEXT_SPLIT_H

#include "zinc_buffer.h"

#define ZN_MAX_SPLIT_PATTERNS 4

/* These patterns are what Hugging Face's ByteLevel and Digits steps stand for. */
#define ZN_PATTERN_GPT2 \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"
#define ZN_PATTERN_DIGIT "\\p{N}"

typedef struct zn_split_rule {
    const char *names[5]; /* values of tokenizer.ggml.pre, the usual one first */
    /* These are spelt as in the publisher's tokenizer.json. Each cuts the parts that the one before
     * left. */
    const char *patterns[ZN_MAX_SPLIT_PATTERNS];
    bool whole_words;  /* a word that is itself a token skips merging */
    bool add_bos, nfc; /* when the file does not say */
} zn_split_rule;

/* Both give NULL when there is none. whole_words only chooses between rules that cut alike. */
const zn_split_rule *zn_split_rule_named(zn_str name);
const zn_split_rule *zn_split_rule_matching(const char *const patterns[ZN_MAX_SPLIT_PATTERNS],
                                            bool whole_words);

typedef struct zn_pretokenizer zn_pretokenizer;

/* The caller owns *out, which is NULL on failure. */
zn_status zn_pretokenizer_create(const zn_split_rule *rule, zn_pretokenizer **out, zn_error *err);
/* Accepts NULL. */
void zn_pretokenizer_destroy(zn_pretokenizer *pretokenizer);
/* Calls on_word with each word in order, until it returns false; together they are the text. */
zn_status zn_split(const zn_pretokenizer *pretokenizer, zn_str text,
                   bool (*on_word)(void *user, zn_str word), void *user, zn_error *err);

#endif
