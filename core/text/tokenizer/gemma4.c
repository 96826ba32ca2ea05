/* Gemma 4's tokenizer: BPE over raw characters, with the text cut only around runs of newlines. */
#include "text/tokenizer/tokenizer.h"
#include "zinc_error.h"

bool zn_gemma4_is_markup(const zn_vocab *vocab, int32_t id) {
    static const char *const markers[] = {"<|\"|>",          "<|channel>",   "<channel|>",
                                          "<|tool_call>",    "<tool_call|>", "<|tool_response>",
                                          "<tool_response|>"};
    if (vocab->algorithm != &zn_gemma4_bpe) return false;
    for (size_t i = 0; i < ZN_COUNT(markers); i++)
        if (zn_str_is(vocab->texts[id], markers[i])) return true;
    return false;
}

static zn_status load(zn_vocab *vocab, const zn_gguf *file, zn_error *err) {
    zn_spm_load_alphabet(vocab);
    /* After its tool calls the model opens the response, which is the caller's to give. */
    int32_t response = zn_vocab_find(vocab, zn_str_of("<|tool_response>"));
    if (response != ZN_NO_TOKEN) vocab->is_end[response] = true;
    return zn_bpe_load_merges(vocab, file, err);
}

static zn_status encode(zn_encoder *encoder, zn_str text, zn_error *err) {
    zn_status st = ZN_OK;
    for (size_t end = 0; end < text.size && st == ZN_OK && zn_encoder_wants_more(encoder);) {
        size_t start = end;
        bool newlines = text.data[start] == '\n';
        while (end < text.size && (text.data[end] == '\n') == newlines) end++;
        zn_str run = {text.data + start, end - start};
        int32_t whole = newlines ? zn_id_table_find(&encoder->vocab->ids, run) : ZN_NO_TOKEN;
        if (whole != ZN_NO_TOKEN)
            zn_encoder_emit(encoder, whole);
        else
            st = zn_spm_encode(encoder, run, err);
    }
    return st;
}

const zn_algorithm zn_gemma4_bpe = {"gemma4", load, zn_spm_unspell, encode, zn_bpe_pair};
