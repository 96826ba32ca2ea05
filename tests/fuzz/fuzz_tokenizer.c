/* The input is a GGUF file with a vocabulary, or else a byte that picks one of seeds.py's and a
 * text for it. That text must come back whole, or in NFC, and spell control tokens only where it is
 * trusted. An encoder's tokenizer loses letters, so it is held only to the last.
 */
#include <utf8proc.h>

#include "support.h"
#include "text/tokenizer/tokenizer.h"

enum { N_BYTE_LEVEL = 9, N_EXACT = 12, N_VOCABULARIES = 16 };

static zn_token_list encode(const zn_vocab *vocab, zn_str text, const uint8_t *untrusted,
                            unsigned flags) {
    zn_token_list list = {0};
    REQUIRE(zn_vocab_encode_guarded(vocab, text, untrusted, flags, &list, NULL) == ZN_OK);
    for (size_t i = 0; i < list.count; i++) REQUIRE((uint32_t)list.ids[i] < zn_vocab_size(vocab));
    return list;
}

static void try_vocabulary(zn_str bytes) {
    static const char text[] = "<s> ab  aab\n\n<|end|> é\xff"
                               "123<|tool_response>▁";
    zn_gguf *file;
    zn_vocab *vocab = NULL;
    zn_error err = {0};
    if (fuzz_succeeds(zn_gguf_open(fuzz_write("given.gguf", bytes, 0), &file, &err), &err) &&
        fuzz_succeeds(zn_vocab_load(file, &vocab, &err), &err)) {
        zn_token_list list =
            encode(vocab, zn_str_of(text), NULL, ZN_ENCODE_BOS | ZN_ENCODE_CONTROL);
        zn_buffer decoded = {0};
        zn_vocab_decode(vocab, list.ids, list.count, &decoded);
        for (int32_t id = 0; id < (int32_t)zn_vocab_size(vocab); id++) {
            zn_str name = zn_vocab_text(vocab, id);
            int32_t found = zn_vocab_find(vocab, name);
            REQUIRE(found == ZN_NO_TOKEN || zn_str_equal(zn_vocab_text(vocab, found), name));
            REQUIRE(zn_vocab_piece(vocab, id).size <= name.size);
        }
        zn_buffer_free(&decoded);
        zn_token_list_free(&list);
    }
    zn_vocab_free(vocab);
    zn_gguf_close(file);
}

static const zn_vocab *vocabulary(unsigned number) {
    static zn_gguf *files[N_VOCABULARIES];
    static zn_vocab *loaded[N_VOCABULARIES];
    if (loaded[number]) return loaded[number];
    char name[32];
    snprintf(name, sizeof name, "vocabulary-%u.gguf", number);
    REQUIRE(zn_gguf_open(fuzz_path(name), &files[number], NULL) == ZN_OK);
    REQUIRE(zn_vocab_load(files[number], &loaded[number], NULL) == ZN_OK);
    return loaded[number];
}

static void check_spelling(const zn_vocab *vocab, zn_token_list list, zn_str text,
                           const uint8_t *untrusted) {
    size_t at = 0;
    for (size_t i = 0; i < list.count; i++) {
        bool is_control = zn_vocab_type(vocab, list.ids[i]) == ZN_TOKEN_CONTROL;
        zn_str bytes = (is_control ? zn_vocab_text : zn_vocab_piece)(vocab, list.ids[i]);
        REQUIRE(bytes.size <= text.size - at && !memcmp(text.data + at, bytes.data, bytes.size));
        REQUIRE(!is_control || !memchr(untrusted + at, 1, bytes.size));
        at += bytes.size;
    }
    REQUIRE(at == text.size);
}

/* Also checks that NFC keeps text valid, and is what utf8proc makes of a short text as a whole. */
static bool is_normal(zn_str text) {
    zn_buffer scratch = {0};
    zn_str normal = zn_normalize_nfc(text, &scratch);
    REQUIRE(fuzz_is_utf8(normal) == fuzz_is_utf8(text));
    utf8proc_uint8_t *want = NULL;
    utf8proc_ssize_t size = utf8proc_map((const uint8_t *)text.data, (utf8proc_ssize_t)text.size,
                                         &want, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    REQUIRE(size < 0 || text.size > 128 || zn_str_equal(normal, (zn_str){(char *)want, size}));
    bool unchanged = zn_str_equal(normal, text);
    free(want);
    zn_buffer_free(&scratch);
    return unchanged;
}

static void try_text(unsigned number, zn_str text) {
    const zn_vocab *vocab = vocabulary(number);
    /* The others read U+2581 as a space. */
    bool is_exact = number < N_BYTE_LEVEL || !zn_str_find(text, "▁");
    if (vocab->nfc && !is_normal(text)) is_exact = false;
    zn_token_list plain = encode(vocab, text, NULL, 0);
    zn_buffer decoded = {0};
    zn_vocab_decode(vocab, plain.ids, plain.count, &decoded);
    /* The last puts a space before each stretch between special tokens. */
    bool adds_spaces = number + 1 == N_EXACT;
    if (adds_spaces && zn_str_find(text, "<")) is_exact = false;
    REQUIRE(!is_exact || zn_str_equal(zn_buffer_str(&decoded), text));

    uint8_t *untrusted = malloc(text.size + 1);
    REQUIRE(untrusted);
    for (size_t i = 0; i < text.size; i++) untrusted[i] = (i + text.size) % 23 == 0;
    zn_token_list guarded = encode(vocab, text, untrusted, ZN_ENCODE_CONTROL);
    if (is_exact && !adds_spaces) check_spelling(vocab, guarded, text, untrusted);
    free(untrusted);
    zn_buffer_free(&decoded);
    zn_token_list_free(&plain);
    zn_token_list_free(&guarded);
}

/* Texts are cut by stopping early, which must give the first tokens of the whole. */
static void try_encoders_text(unsigned number, zn_str text) {
    const zn_vocab *vocab = vocabulary(number);
    zn_token_list whole = encode(vocab, text, NULL, 0), cut = {.enough = 1 + text.size % 16};
    for (size_t i = 0; i < whole.count; i++)
        REQUIRE(zn_vocab_type(vocab, whole.ids[i]) != ZN_TOKEN_CONTROL);
    REQUIRE(zn_vocab_encode(vocab, text, 0, &cut, NULL) == ZN_OK);
    size_t count = whole.count < cut.enough ? whole.count : cut.enough;
    REQUIRE(cut.count >= count);
    for (size_t i = 0; i < count; i++) REQUIRE(cut.ids[i] == whole.ids[i]);
    zn_token_list_free(&whole);
    zn_token_list_free(&cut);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    zn_log_set_level(ZN_LOG_ERROR);
    const zn_str input = {(const char *)data, size};
    if (zn_str_starts_with(input, "GGUF")) {
        try_vocabulary(input);
    } else if (size > 0) {
        unsigned number = data[0] % N_VOCABULARIES;
        (number < N_EXACT ? try_text : try_encoders_text)(number,
                                                          (zn_str){input.data + 1, size - 1});
    }
    return 0;
}
