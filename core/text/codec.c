/* The codec: the tokenizer and the detokenizer, as frontends call them. */
#include "text/codec.h"

#include <stdlib.h>

#include "models/model.h"
#include "zinc_error.h"
#include "zinc_utf8.h"

zn_status zn_codec_open(const zn_model *model, zn_codec **out, zn_error *err) {
    *out = NULL;
    zn_codec *codec = malloc(sizeof *codec);
    if (!codec) return zn_out_of_memory(err);
    *codec = (zn_codec){.file = model->file, .n_logits = zn_model_vocab_size(model)};
    zn_status st = zn_vocab_load(model->file, &codec->vocab, err);
    if (st != ZN_OK) {
        zn_codec_close(codec);
        return zn_error_prefix(err, st, "%s", model->path);
    }
    *out = codec;
    return ZN_OK;
}

void zn_codec_close(zn_codec *codec) {
    if (!codec) return;
    zn_vocab_free(codec->vocab);
    free(codec);
}

zn_status zn_codec_tokenize(const zn_codec *codec, const char *text, size_t size,
                            zn_tokenize_options options, uint32_t enough, zn_tokens *out,
                            zn_error *err) {
    unsigned flags =
        (options.add_bos ? ZN_ENCODE_BOS : 0) | (options.match_control ? ZN_ENCODE_CONTROL : 0);
    zn_token_list list = {.enough = enough};
    zn_status st = zn_vocab_encode(codec->vocab, (zn_str){text, size}, flags, &list, err);
    if (st == ZN_OK && list.count > INT32_MAX)
        st = zn_fail(err, ZN_FAILED, "the text has %zu tokens; split it", list.count);
    if (st != ZN_OK) zn_token_list_free(&list);
    *out = (zn_tokens){list.ids, list.count};
    return st;
}

zn_status zn_codec_encode(const zn_codec *codec, const char *text, size_t size, zn_tokens *out,
                          zn_error *err) {
    const zn_tokenize_options options = {.add_bos = true, .match_control = true};
    return zn_codec_tokenize(codec, text, size, options, 0, out, err);
}

const char *zn_codec_spell(const zn_codec *codec, int32_t token, size_t *size) {
    zn_str bytes = zn_vocab_spell(codec->vocab, token);
    *size = bytes.size;
    return bytes.data;
}

zn_status zn_codec_detokenize(const zn_codec *codec, const int32_t *ids, size_t count, char **text,
                              size_t *size, zn_error *err) {
    zn_buffer bytes = {0}, valid = {0};
    for (size_t start = 0, i = 0; i <= count; i++) {
        if (i < count && zn_vocab_type(codec->vocab, ids[i]) != ZN_TOKEN_CONTROL) continue;
        if (i > start) zn_vocab_decode(codec->vocab, ids + start, i - start, &bytes);
        zn_str name = i < count ? zn_vocab_text(codec->vocab, ids[i]) : zn_str_of("");
        zn_buffer_append(&bytes, name.data, name.size);
        start = i + 1;
    }
    zn_utf8_stream stream = {0};
    zn_utf8_stream_push(&stream, zn_buffer_str(&bytes), &valid);
    zn_utf8_stream_flush(&stream, &valid);
    zn_buffer_putc(&valid, '\0');
    bool failed = bytes.failed || valid.failed;
    zn_buffer_free(&bytes);
    if (failed) zn_buffer_free(&valid);
    *text = valid.data;
    *size = failed ? 0 : valid.size - 1;
    return failed ? zn_out_of_memory(err) : ZN_OK;
}
