/* The byte-level BPE tokenizer (GPT-2's). Tokens are spelt in an alphabet with a printable
 * character for each byte: printable Latin-1 stands for itself, and the other 68 bytes, in order,
 * are U+0100 onwards. */
#include "text/tokenizer/tokenizer.h"
#include "zinc_error.h"
#include "zinc_utf8.h"

static uint32_t letter_of(uint8_t byte) {
    if (byte <= 0x20) return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0) return 0x121 + (byte - 0x7F);
    return byte == 0xAD ? 0x143 : byte;
}

/* Returns -1 for a character outside the alphabet. */
static int byte_of(uint32_t letter) {
    if (letter < 0x100) return letter_of((uint8_t)letter) == letter ? (int)letter : -1;
    if (letter <= 0x120) return (int)(letter - 0x100);
    if (letter <= 0x142) return (int)(letter - 0x121 + 0x7F);
    return letter == 0x143 ? 0xAD : -1;
}

static void unspell(zn_str text, zn_buffer *out) {
    char *bytes = zn_buffer_extend(out, text.size);
    if (!bytes) return;
    for (size_t at = 0, length; at < text.size; at += length) {
        uint32_t letter = (uint8_t)text.data[at];
        length = letter < 0x80 ? 1 : zn_utf8_decode(text.data + at, text.size - at, &letter);
        int byte = byte_of(letter);
        if (byte >= 0)
            *bytes++ = (char)byte;
        else
            bytes = (char *)memcpy(bytes, text.data + at, length) + length;
    }
    zn_buffer_truncate(out, (size_t)(bytes - out->data));
}

/* Files from before April 2024 name no pre-tokenizer. Returns the one that their family has, or "".
 */
static const char *implied_rule(const zn_vocab *vocab, const zn_gguf *file) {
    static const struct {
        const char *architecture, *token, *rule;
    } families[] = {
        {"llama", "<|start_header_id|>", "llama-bpe"},
        {"qwen35", "<|im_start|>", "qwen35"},
        {"qwen", "<|im_start|>", "qwen2"},
        {"gpt-oss", "<|channel|>", "gpt-4o"},
    };
    zn_str architecture = zn_str_of("");
    zn_gguf_get_string(file, "general.architecture", ZN_GGUF_OPTIONAL, &architecture, NULL);
    for (size_t i = 0; i < ZN_COUNT(families); i++)
        if (zn_str_starts_with(architecture, families[i].architecture) &&
            zn_vocab_find(vocab, zn_str_of(families[i].token)) != ZN_NO_TOKEN)
            return families[i].rule;
    return "";
}

static zn_status load_rule(zn_vocab *vocab, const zn_gguf *file, zn_error *err) {
    zn_str name = {"", 0};
    zn_status st = zn_gguf_get_string(file, "tokenizer.ggml.pre", ZN_GGUF_OPTIONAL, &name, err);
    if (st != ZN_OK) return st;
    if (name.size == 0) name = zn_str_of(implied_rule(vocab, file));
    if (name.size == 0)
        return zn_fail(err, ZN_BAD_FILE,
                       "the file names no pre-tokenizer (tokenizer.ggml.pre), and a guess would "
                       "make its answers worse; use a newer conversion of this model");
    const zn_split_rule *rule = zn_split_rule_named(name);
    if (!rule)
        return zn_fail(err, ZN_UNSUPPORTED,
                       "pre-tokenizer '%.*s' is not supported; use a model of another family",
                       ZN_STR_ARG(name));
    vocab->add_bos = rule->add_bos;
    vocab->nfc = rule->nfc;
    vocab->whole_words = rule->whole_words;
    st = zn_gguf_get_bool(file, ZN_KEY_NFC, ZN_GGUF_OPTIONAL, &vocab->nfc, err);
    if (st == ZN_OK)
        st = zn_gguf_get_bool(file, ZN_KEY_IGNORE_MERGES, ZN_GGUF_OPTIONAL, &vocab->whole_words,
                              err);
    return st == ZN_OK ? zn_pretokenizer_create(rule, &vocab->pretokenizer, err) : st;
}

typedef struct merge_batch {
    zn_str lefts[ZN_TABLE_BATCH], rights[ZN_TABLE_BATCH], joined[ZN_TABLE_BATCH];
    zn_buffer joined_bytes;
    uint32_t first_rank, count;
} merge_batch;

static zn_status read_merges(const uint8_t **cursor, merge_batch *batch, zn_error *err) {
    size_t joined_size = 0;
    for (uint32_t i = 0; i < batch->count; i++) {
        zn_str text = zn_gguf_next_string(cursor);
        const char *space = text.size ? memchr(text.data + 1, ' ', text.size - 1) : NULL;
        if (!space)
            return zn_fail(err, ZN_BAD_FILE, "merge %u is not two tokens" ZN_BAD_TOKENIZER,
                           batch->first_rank + i);
        batch->lefts[i] = (zn_str){text.data, (size_t)(space - text.data)};
        batch->rights[i] = (zn_str){space + 1, text.size - batch->lefts[i].size - 1};
        joined_size += text.size - 1;
    }
    zn_buffer_truncate(&batch->joined_bytes, 0);
    char *bytes = zn_buffer_extend(&batch->joined_bytes, joined_size);
    if (!bytes) return zn_out_of_memory(err);
    for (uint32_t i = 0; i < batch->count; i++) {
        zn_str left = batch->lefts[i], right = batch->rights[i];
        memcpy(bytes, left.data, left.size);
        memcpy(bytes + left.size, right.data, right.size);
        batch->joined[i] = (zn_str){bytes, left.size + right.size};
        bytes += batch->joined[i].size;
    }
    return ZN_OK;
}

/* A merge whose parts or result are not tokens could give no id, and is left out. */
static void add_merges(zn_vocab *vocab, const merge_batch *batch) {
    int32_t lefts[ZN_TABLE_BATCH], rights[ZN_TABLE_BATCH], joined[ZN_TABLE_BATCH];
    zn_id_table_find_batch(&vocab->ids, batch->lefts, batch->count, lefts);
    zn_id_table_find_batch(&vocab->ids, batch->rights, batch->count, rights);
    zn_id_table_find_batch(&vocab->ids, batch->joined, batch->count, joined);
    zn_merge merges[ZN_TABLE_BATCH];
    size_t count = 0;
    for (uint32_t i = 0; i < batch->count; i++)
        if (lefts[i] != ZN_NO_TOKEN && rights[i] != ZN_NO_TOKEN && joined[i] != ZN_NO_TOKEN)
            merges[count++] = (zn_merge){lefts[i], rights[i], joined[i], batch->first_rank + i};
    if (count) zn_merge_table_add(&vocab->merges, merges, count);
}

zn_status zn_bpe_load_merges(zn_vocab *vocab, const zn_gguf *file, zn_error *err) {
    const zn_gguf_key *key;
    zn_status st = zn_vocab_array(file, "tokenizer.ggml.merges", ZN_GGUF_REQUIRED, ZN_GGUF_STRING,
                                  0, &key, err);
    if (st != ZN_OK) return st;
    if (!zn_merge_table_init(&vocab->merges, key->count)) return zn_out_of_memory(err);
    merge_batch batch = {0};
    const uint8_t *cursor = key->data;
    for (; st == ZN_OK && batch.first_rank < key->count; batch.first_rank += batch.count) {
        uint64_t left = key->count - batch.first_rank;
        batch.count = left < ZN_TABLE_BATCH ? (uint32_t)left : ZN_TABLE_BATCH;
        st = read_merges(&cursor, &batch, err);
        if (st == ZN_OK) add_merges(vocab, &batch);
    }
    zn_buffer_free(&batch.joined_bytes);
    return st;
}

static zn_status load(zn_vocab *vocab, const zn_gguf *file, zn_error *err) {
    for (int byte = 0; byte < 256; byte++) {
        char letter[4];
        zn_str text = {letter, zn_utf8_encode(letter_of((uint8_t)byte), letter)};
        vocab->byte_tokens[byte] = zn_id_table_find(&vocab->ids, text);
    }
    zn_status st = load_rule(vocab, file, err);
    return st == ZN_OK ? zn_bpe_load_merges(vocab, file, err) : st;
}

static int32_t whole_word(zn_encoder *encoder, zn_str word) {
    zn_buffer_truncate(&encoder->spelling, 0);
    for (size_t i = 0; i < word.size; i++) {
        char letter[4];
        size_t length = zn_utf8_encode(letter_of((uint8_t)word.data[i]), letter);
        zn_buffer_append(&encoder->spelling, letter, length);
    }
    if (encoder->spelling.failed) encoder->failed = true;
    return zn_id_table_find(&encoder->vocab->ids, zn_buffer_str(&encoder->spelling));
}

static void encode_part(zn_encoder *encoder, zn_str word) {
    int32_t whole = encoder->vocab->whole_words ? whole_word(encoder, word) : ZN_NO_TOKEN;
    if (whole != ZN_NO_TOKEN) {
        zn_encoder_emit(encoder, whole);
        return;
    }
    for (size_t i = 0; i < word.size; i++) {
        /* A byte that the vocabulary lacks is dropped before merging, as the publishers do. */
        int32_t id = encoder->vocab->byte_tokens[(uint8_t)word.data[i]];
        if (id != ZN_NO_TOKEN) zn_encoder_add_symbol(encoder, id, i, 1);
    }
    zn_encoder_merge(encoder, word.data);
}

static bool encode_word(void *user, zn_str word) {
    zn_encoder *encoder = user;
    for (size_t at = 0; at < word.size && zn_encoder_wants_more(encoder); at += ZN_MAX_WORD) {
        size_t left = word.size - at;
        encode_part(encoder, (zn_str){word.data + at, left < ZN_MAX_WORD ? left : ZN_MAX_WORD});
    }
    return zn_encoder_wants_more(encoder);
}

static zn_status encode(zn_encoder *encoder, zn_str text, zn_error *err) {
    if (encoder->vocab->nfc) text = zn_normalize_nfc(text, &encoder->normalized);
    if (encoder->normalized.failed) return zn_out_of_memory(err);
    return zn_split(encoder->vocab->pretokenizer, text, encode_word, encoder, err);
}

bool zn_bpe_pair(const zn_vocab *vocab, const char *word, const zn_symbol *left,
                 const zn_symbol *right, zn_merge *merge) {
    (void)word;
    const zn_merge *found = zn_merge_table_find(&vocab->merges, left->id, right->id);
    if (found) *merge = *found;
    return found != NULL;
}

const zn_algorithm zn_byte_level_bpe = {"gpt2", load, unspell, encode, zn_bpe_pair};
