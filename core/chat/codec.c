/* A model's tokenizer and chat template, as frontends use them. */
#include <pthread.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "chat/reply/reply.h"
#include "chat/template.h"
#include "models/model.h"
#include "zinc_error.h"

struct zn_codec {
    zn_vocab *vocab;
    zn_chat *chat;
    /* A template that cannot be loaded matters only to those who chat. */
    zn_status chat_status;
    zn_error chat_error;
    zn_speaker speaker;

    pthread_mutex_t index_lock;
    zn_token_index *index;
};

zn_status zn_codec_open(const zn_model *model, zn_codec **out, zn_error *err) {
    *out = NULL;
    zn_codec *codec = calloc(1, sizeof *codec);
    if (!codec) return zn_out_of_memory(err);
    *codec = (zn_codec){.index_lock = PTHREAD_MUTEX_INITIALIZER};
    zn_status st = zn_vocab_load(model->file, &codec->vocab, err);
    if (st != ZN_OK) {
        zn_codec_close(codec);
        return zn_error_prefix(err, st, "%s", model->path);
    }
    codec->chat_status = zn_chat_load(model->file, codec->vocab, &codec->chat, &codec->chat_error);
    if (codec->chat_status == ZN_NO_MEMORY) { /* which may pass, so it is not remembered */
        zn_codec_close(codec);
        return zn_out_of_memory(err);
    }
    const zn_chat_traits *traits = codec->chat ? zn_chat_describe(codec->chat) : NULL;
    codec->speaker = (zn_speaker){.codec = codec,
                                  .vocab = codec->vocab,
                                  .n_logits = zn_model_vocab_size(model),
                                  .markup = traits ? traits->markup : zn_markup_of(zn_str_of("")),
                                  .format = traits ? traits->format : NULL};
    *out = codec;
    return ZN_OK;
}

void zn_codec_close(zn_codec *codec) {
    if (!codec) return;
    zn_token_index_destroy(codec->index);
    zn_chat_free(codec->chat);
    zn_vocab_free(codec->vocab);
    free(codec);
}

const zn_vocab *zn_codec_vocab(const zn_codec *codec) {
    return codec->vocab;
}

static zn_status hand_over(zn_status st, zn_token_list *list, zn_tokens *out, zn_error *err) {
    if (st == ZN_OK && list->count > INT32_MAX)
        st = zn_fail(err, ZN_FAILED, "the text has %zu tokens; split it", list->count);
    if (st != ZN_OK) zn_token_list_free(list);
    *out = (zn_tokens){list->ids, list->count};
    return st;
}

zn_status zn_codec_tokenize(const zn_codec *codec, const char *text, size_t size,
                            zn_tokenize_options options, uint32_t enough, zn_tokens *out,
                            zn_error *err) {
    unsigned flags =
        (options.add_bos ? ZN_ENCODE_BOS : 0) | (options.match_control ? ZN_ENCODE_CONTROL : 0);
    zn_token_list list = {.enough = enough};
    zn_status st = zn_vocab_encode(codec->vocab, (zn_str){text, size}, flags, &list, err);
    return hand_over(st, &list, out, err);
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

bool zn_codec_has_template(const zn_codec *codec) {
    return codec->chat_status != ZN_NOT_FOUND;
}

zn_status zn_codec_encode_chat(const zn_codec *codec, const json_t *messages, zn_tokens *out,
                               zn_error *err) {
    *out = (zn_tokens){0};
    if (!codec->chat) return zn_fail(err, codec->chat_status, "%s", codec->chat_error.message);
    const zn_chat_request request = {.messages = messages, .add_generation_prompt = true};
    zn_token_list list = {0};
    zn_status st = zn_chat_encode(codec->chat, &request, &list, err);
    return hand_over(st, &list, out, err);
}

zn_status zn_codec_prompt(const zn_codec *codec, const zn_conversation *conversation,
                          zn_prompt *out, zn_error *err) {
    *out = (zn_prompt){0};
    if (!codec->chat) return zn_fail(err, codec->chat_status, "%s", codec->chat_error.message);
    return zn_chat_prompt(codec->chat, conversation, out, err);
}

const char *zn_codec_reasoning_key(const zn_codec *codec) {
    return codec->speaker.markup->reasoning_key;
}

bool zn_codec_can_switch_thinking(const zn_codec *codec) {
    return codec->chat && zn_chat_describe(codec->chat)->switches_thinking;
}

bool zn_codec_can_call_tools(const zn_codec *codec) {
    return codec->speaker.format != NULL;
}

static bool ends_turn(const void *codec, int32_t token) {
    return zn_codec_is_end(codec, token, true);
}

zn_status zn_codec_token_index(const zn_codec *codec, const zn_token_index **out, zn_error *err) {
    zn_codec *owner = (zn_codec *)codec; /* the index alone changes, under its lock */
    pthread_mutex_lock(&owner->index_lock);
    const zn_mask_vocab tokens = {codec->vocab, codec->speaker.n_logits, ends_turn, codec};
    zn_status st = owner->index ? ZN_OK : zn_token_index_create(&tokens, &owner->index, err);
    *out = owner->index;
    pthread_mutex_unlock(&owner->index_lock);
    return st;
}

zn_status zn_reply_create(const zn_codec *codec, const zn_reply_options *options, zn_reply **out,
                          zn_error *err) {
    return zn_reply_open(&codec->speaker, options, out, err);
}

bool zn_codec_is_end(const zn_codec *codec, int32_t token, bool in_chat) {
    if (in_chat && codec->chat) return zn_chat_is_end(codec->chat, token);
    return zn_vocab_is_end(codec->vocab, token);
}

struct zn_decoder {
    const zn_vocab *vocab;
    zn_utf8_stream stream;
    zn_buffer text;
};

zn_status zn_decoder_create(const zn_codec *codec, zn_decoder **out, zn_error *err) {
    *out = calloc(1, sizeof **out);
    if (!*out) return zn_out_of_memory(err);
    (*out)->vocab = codec->vocab;
    return ZN_OK;
}

void zn_decoder_destroy(zn_decoder *decoder) {
    if (!decoder) return;
    zn_buffer_free(&decoder->text);
    free(decoder);
}

void zn_decoder_push(zn_decoder *decoder, int32_t token) {
    zn_utf8_stream_push(&decoder->stream, zn_vocab_piece(decoder->vocab, token), &decoder->text);
}

zn_status zn_decoder_finish(zn_decoder *decoder, zn_error *err) {
    zn_utf8_stream_flush(&decoder->stream, &decoder->text);
    return decoder->text.failed ? zn_out_of_memory(err) : ZN_OK;
}

const char *zn_decoder_text(const zn_decoder *decoder, size_t *size) {
    *size = decoder->text.size;
    return zn_buffer_str(&decoder->text).data;
}
