/* A model's tokenizer and chat template, as frontends use them. */
#include <stdlib.h>

#include "base/error.h"
#include "models/model.h"
#include "text/vocab.h"

struct zn_codec {
    zn_vocab *vocab;
};

zn_status zn_codec_open(const zn_model *model, zn_codec **out, zn_error *err) {
    *out = NULL;
    zn_codec *codec = calloc(1, sizeof *codec);
    if (!codec) return zn_out_of_memory(err);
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

static zn_status hand_over(zn_status st, zn_token_list *list, zn_tokens *out, zn_error *err) {
    if (st == ZN_OK && list->count > INT32_MAX)
        st = zn_fail(err, ZN_FAILED, "the text has %zu tokens; split it", list->count);
    if (st != ZN_OK) zn_token_list_free(list);
    *out = (zn_tokens){list->ids, list->count};
    return st;
}

zn_status zn_codec_encode(const zn_codec *codec, const char *text, size_t size, zn_tokens *out,
                          zn_error *err) {
    zn_token_list list = {0};
    zn_status st = zn_vocab_encode(codec->vocab, (zn_str){text, size},
                                   ZN_ENCODE_BOS | ZN_ENCODE_CONTROL, &list, err);
    return hand_over(st, &list, out, err);
}
