/* The registry of trained drafters, and how they reach their target's states, embedding and head.
 */
#include "models/drafters/drafters.h"

#include "zinc_error.h"

const zn_architecture *zn_find_drafter(zn_str name) {
    static const zn_architecture *const registry[] = {&zn_gemma4_assistant, &zn_dflash, &zn_eagle3};
    for (size_t i = 0; i < ZN_COUNT(registry); i++)
        if (zn_str_is(name, registry[i]->names[0])) return registry[i];
    return NULL;
}

void zn_read_target_layers(zn_keys *r, zn_target_layers *out) {
    uint64_t length = zn_keys_length(r, "target_layers");
    if (r->status == ZN_OK && length > ZN_MAX_TARGET_LAYERS)
        r->status =
            zn_fail(r->err, ZN_UNSUPPORTED, "key '%s' lists over %d layers; use another drafter",
                    r->key, ZN_MAX_TARGET_LAYERS);
    out->count = r->status == ZN_OK && length > 0 ? length : 1;
    zn_keys_numbers(r, "target_layers", 0, ZN_MAX_LAYERS, out->count, out->layers);
}

zn_value zn_join_target_layers(zn_builder *b, const zn_drafter_source *source,
                               const zn_target_layers *layers) {
    zn_value all = ZN_NONE;
    for (uint32_t i = 0; i < layers->count; i++) {
        zn_value x = zn_layer_input(b, layers->layers[i], source->target->width);
        all = i ? zn_join(b, all, x, 1) : x;
    }
    return all;
}

zn_value zn_draft_embedding(zn_builder *b, const zn_drafter_source *source, zn_value ids,
                            float scale) {
    zn_weights_from(b, source->file, "");
    if (zn_has_weight(b, "token_embd")) {
        zn_require_match(b, source->own->vocab_size == source->target->vocab_size, "vocabulary");
    } else {
        zn_require_match(b, source->own->width == source->target->width, "width");
        zn_weights_from(b, 0, "");
    }
    zn_value x =
        zn_embed(b, ids, "token_embd", source->target->vocab_size, source->own->width, scale);
    zn_weights_from(b, source->file, "");
    return x;
}

zn_value zn_draft_head(zn_builder *b, const zn_drafter_source *source, zn_value x,
                       zn_value *tokens) {
    uint32_t vocab_size = source->target->vocab_size;
    bool is_own = zn_has_weight(b, "output");
    uint32_t n_rows = is_own ? zn_weight_size(b, "output", 1) : vocab_size;
    *tokens = zn_head_tokens(b, n_rows, vocab_size);
    zn_require_match(b, is_own || source->own->width == source->target->width, "width");
    if (!is_own) zn_weights_from(b, 0, "");
    x = zn_linear(b, x, zn_output_matrix(b), n_rows);
    zn_weights_from(b, source->file, "");
    return x;
}

zn_value zn_target_hidden(zn_builder *b, const zn_drafter_source *source) {
    const zn_hparams *target = source->target;
    zn_weights_from(b, 0, "");
    zn_value x = zn_layer_input(b, target->n_layers, target->width);
    x = zn_hidden_rms_norm(b, target, x, "output_norm");
    zn_weights_from(b, source->file, "");
    return x;
}

zn_rope_table zn_rope_ahead(zn_builder *b, zn_rope_table rope) {
    rope.positions = zn_input(b, ZN_PORT_NEXT_POSITIONS, ZN_I32, ZN_DIM_TOKENS, 1);
    return rope;
}
