/* Tokens go to the splitter as text, and what it finds steers the guide. */
#include <stdlib.h>

#include "chat/reply/guide.h"
#include "zinc_error.h"

struct zn_reply {
    const zn_vocab *vocab;
    zn_reply_options options;
    zn_splitter splitter;
    zn_guide *guide;
    uint32_t n_reasoning;
};

static bool take_turn(void *user, zn_turn turn, size_t tool, zn_str rest) {
    zn_reply *reply = user;
    const zn_utf8_stream *stream = &reply->splitter.stream;
    return zn_guide_turn(reply->guide, turn, tool, rest, (zn_str){stream->held, stream->n_held});
}

zn_status zn_reply_open(const zn_speaker *speaker, const zn_reply_options *options, zn_reply **out,
                        zn_error *err) {
    *out = NULL;
    zn_reply *reply = calloc(1, sizeof *reply);
    if (!reply) return zn_out_of_memory(err);
    reply->vocab = speaker->vocab;
    reply->options = *options;
    zn_splitter_init(&reply->splitter, speaker->markup, speaker->format,
                     (zn_listener){&reply->options, take_turn, reply});
    zn_status st = zn_guide_create(speaker, &reply->options, &reply->guide, err);
    if (st != ZN_OK) zn_reply_destroy(reply);
    *out = st == ZN_OK ? reply : NULL;
    return st;
}

void zn_reply_destroy(zn_reply *reply) {
    if (!reply) return;
    zn_splitter_free(&reply->splitter);
    zn_guide_destroy(reply->guide);
    free(reply);
}

static zn_str text_of(const zn_reply *reply, int32_t token) {
    zn_str name = zn_vocab_text(reply->vocab, token);
    bool is_read = zn_vocab_type(reply->vocab, token) == ZN_TOKEN_CONTROL &&
                   zn_splitter_reads(&reply->splitter, name);
    return is_read ? name : zn_vocab_piece(reply->vocab, token);
}

bool zn_reply_push(zn_reply *reply, int32_t token) {
    zn_splitter *splitter = &reply->splitter;
    /* A token that was drawn without its mask may break the constraint. */
    if (splitter->is_over || zn_guide_check(reply->guide, NULL) != ZN_OK) return false;
    bool was_reasoning = zn_splitter_is_reasoning(splitter);
    zn_guide_push(reply->guide, token);
    zn_splitter_push(splitter, text_of(reply, token));
    reply->n_reasoning += was_reasoning || zn_splitter_is_reasoning(splitter);
    return !splitter->is_over && !splitter->out_of_memory;
}

const uint32_t *zn_reply_mask(zn_reply *reply) {
    return zn_guide_mask(reply->guide, &reply->splitter, reply->n_reasoning);
}

zn_status zn_reply_finish(zn_reply *reply, bool cut_off, zn_reply_summary *out, zn_error *err) {
    zn_splitter *splitter = &reply->splitter;
    zn_splitter_finish(splitter, cut_off ? ZN_CUT_OFF : ZN_TURN_OVER);
    *out = (zn_reply_summary){.stop = splitter->stop,
                              .n_reasoning = reply->n_reasoning,
                              .n_calls = splitter->n_calls,
                              .cut_in_call = splitter->cut_in_call};
    return splitter->out_of_memory ? zn_out_of_memory(err) : zn_guide_check(reply->guide, err);
}
