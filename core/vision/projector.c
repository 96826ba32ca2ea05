/* Reads a projector's file, and checks that it goes with the language model. */
#include "vision/projector.h"

#include <math.h>
#include <openssl/sha.h>
#include <stdlib.h>

#include "text/codec.h"
#include "zinc_error.h"

/* These keep every size in pixels and every count of rows within 32 bits. */
enum { MAX_PATCH = 64, MAX_MERGE = 8, MAX_VISION_WIDTH = 16384, MAX_IMAGE_SIZE = 8192 };

static const zn_vision_family *const families[] = {&zn_idefics3, &zn_qwen3vl,  &zn_gemma3_siglip,
                                                   &zn_gemma4v,  &zn_gemma4uv, &zn_pixtral};

static bool goes_with(const zn_vision_family *family, const char *architecture) {
    for (size_t i = 0; i < ZN_COUNT(family->architectures) && family->architectures[i]; i++)
        if (strcmp(family->architectures[i], architecture) == 0) return true;
    return false;
}

bool zn_architecture_can_see(const char *architecture) {
    for (size_t i = 0; i < ZN_COUNT(families); i++)
        if (goes_with(families[i], architecture)) return true;
    return false;
}

/* ---- Keys ---- */

static void read_colours(zn_keys *r, const char *name, bool is_divisor, float out[3]) {
    zn_keys_ignore(r, name);
    const zn_gguf_key *key = zn_gguf_find_key(r->file, r->key);
    for (size_t c = 0; c < 3; c++) {
        double value = 0;
        bool is_sound = key && zn_gguf_real_at(key, c, &value) && fabs(value) < 1e6;
        zn_keys_require(r, is_sound && (!is_divisor || value > 1e-6), "must hold three numbers");
        out[c] = is_sound ? (float)value : 1;
    }
}

static void read_layer_keys(zn_keys *r, zn_vision_params *vp) {
    zn_keys_size(r, "vision.feed_forward_length", ZN_GGUF_REQUIRED, ZN_MAX_WIDTH, &vp->ffn_width);
    zn_keys_size(r, "vision.block_count", ZN_GGUF_REQUIRED, ZN_MAX_LAYERS, &vp->n_layers);
    zn_keys_size(r, "vision.attention.head_count", ZN_GGUF_REQUIRED, ZN_MAX_HEADS, &vp->n_heads);
    vp->head_dim = r->status == ZN_OK ? vp->width / vp->n_heads : 0;
    zn_keys_require(r, vp->head_dim * vp->n_heads == vp->width && vp->head_dim % 4 == 0,
                    "must give heads whose width is a multiple of 4");
}

static void read_common_keys(zn_keys *r, const zn_vision_family *family, zn_vision_params *vp) {
    zn_keys_size(r, "vision.embedding_length", ZN_GGUF_REQUIRED, MAX_VISION_WIDTH, &vp->width);
    if (!family->has_no_layers) read_layer_keys(r, vp);
    zn_keys_real(r, "vision.attention.layer_norm_epsilon", ZN_GGUF_REQUIRED, 0, &vp->epsilon);
    zn_keys_size(r, "vision.patch_size", ZN_GGUF_REQUIRED, MAX_PATCH, &vp->patch);
    zn_keys_size(r, "vision.image_size", ZN_GGUF_REQUIRED, MAX_IMAGE_SIZE, &vp->image_size);
    zn_keys_count(r, "vision.preproc_image_size", MAX_IMAGE_SIZE, &vp->longest_edge);
    zn_keys_count(r, "vision.projector.scale_factor", MAX_MERGE, &vp->merge);
    zn_keys_count(r, "vision.spatial_merge_size", MAX_MERGE, &vp->merge);
    read_colours(r, "vision.image_mean", false, vp->mean);
    read_colours(r, "vision.image_std", true, vp->deviation);
    bool is_silu = false;
    if (r->status == ZN_OK)
        r->status = zn_gguf_get_bool(r->file, "clip.use_silu", ZN_GGUF_OPTIONAL, &is_silu, r->err);
    vp->activation = is_silu ? ZN_ACT_SILU : ZN_ACT_GELU;
}

/* Each key may be in range, and an image still become too large to prepare. */
static zn_status check_image_size(const zn_vision_params *vp, zn_error *err) {
    uint32_t n_tokens = vp->image_tokens > vp->tile_tokens ? vp->image_tokens : vp->tile_tokens;
    uint64_t side = zn_group_side(vp);
    if (n_tokens <= ZN_MAX_IMAGE_TOKENS && n_tokens * side * side <= ZN_MAX_IMAGE_PIXELS)
        return ZN_OK;
    return zn_fail(
        err, ZN_UNSUPPORTED,
        "it would make an image %u tokens of %u pixels a side, but the most is %d tokens "
        "and %d pixels; lower --image-tokens, or download the projector again",
        n_tokens, (unsigned)side, ZN_MAX_IMAGE_TOKENS, ZN_MAX_IMAGE_PIXELS);
}

static zn_status read_keys(zn_projector *p, const zn_model *model, zn_error *err) {
    zn_keys keys = {.file = p->file, .architecture = "clip", .err = err};
    keys.was_read = calloc(zn_gguf_key_count(p->file), sizeof *keys.was_read);
    if (!keys.was_read) return zn_out_of_memory(err);
    zn_vision_params *vp = &p->params;
    read_common_keys(&keys, p->family, vp);
    vp->is_bidirectional = model->hparams.has_bidirectional_images;
    if (keys.status == ZN_OK) p->family->read(&keys, model, vp);
    if (!vp->tile_tokens) vp->tile_tokens = vp->image_tokens;
    free(keys.was_read);
    return keys.status == ZN_OK ? check_image_size(vp, err) : keys.status;
}

/* ---- The pairing ---- */

static zn_status find_family(zn_projector *p, const zn_model *model, const zn_codec *codec,
                             bool *is_foreign, zn_error *err) {
    zn_str type = {0};
    uint32_t *width = &p->params.output_width;
    zn_gguf_get_string(p->file, "clip.projector_type", ZN_GGUF_OPTIONAL, &type, NULL);
    zn_gguf_get_string(p->file, "clip.vision.projector_type", ZN_GGUF_OPTIONAL, &type, NULL);
    zn_gguf_get_u32(p->file, "clip.vision.projection_dim", ZN_GGUF_OPTIONAL, width, NULL);
    *is_foreign = true;
    if (!type.size || !*width)
        return zn_fail(err, ZN_BAD_FILE, "it holds no vision encoder; use the model's mmproj file");
    if (*width != model->hparams.width)
        return zn_fail(err, ZN_BAD_FILE,
                       "it is for a model of width %u, not %u; use this model's own mmproj file",
                       *width, model->hparams.width);
    for (size_t i = 0; i < ZN_COUNT(families); i++)
        if (zn_str_is(type, families[i]->type)) p->family = families[i];
    const zn_vision_family *family = p->family;
    if (family) p->placeholder = zn_vocab_find(codec->vocab, zn_str_of(family->placeholder));
    if (family && (!goes_with(family, model->architecture_name) ||
                   (uint32_t)p->placeholder >= model->hparams.vocab_size ||
                   zn_vocab_find(codec->vocab, zn_str_of(family->marker)) == ZN_NO_TOKEN))
        return zn_fail(err, ZN_BAD_FILE,
                       "it is for another family of models (%s); use this model's own mmproj file",
                       family->type);
    *is_foreign = false;
    if (family) return ZN_OK;
    return zn_fail(
        err, ZN_UNSUPPORTED,
        "its type, '%.*s', is not supported; for images, use SmolVLM, Qwen 3.5 or later, "
        "Gemma 3 or 4, or Pixtral",
        ZN_STR_ARG(type));
}

/* ---- The file ---- */

static void describe(zn_builder *b, const void *projector) {
    const zn_projector *p = projector;
    zn_set_layer_count(b, p->params.n_layers);
    zn_ignore(b, "a."); /* an audio encoder */
    zn_ignore(b, "mm.a.");
    zn_weights_from(b, 0, "v.");
    p->family->build(b, &p->params);
}

zn_status zn_projector_build_graph(const zn_projector *p, zn_model_graph **out, zn_error *err) {
    const zn_graph_recipe recipe = {.files = {p->file}, .describe = describe, .context = p};
    return zn_graph_build(&recipe, out, err);
}

static zn_status identify(zn_projector *p, zn_error *err) {
    zn_buffer text = {0};
    zn_gguf_identify(p->file, &text);
    bool done = !text.failed && SHA256((const uint8_t *)text.data, text.size, p->identity.bytes);
    zn_buffer_free(&text);
    return done ? ZN_OK : zn_out_of_memory(err);
}

static zn_status check_file(zn_projector *p, const zn_model *model, const zn_codec *codec,
                            bool *is_foreign, zn_error *err) {
    zn_model_graph *graph = NULL;
    zn_status st = find_family(p, model, codec, is_foreign, err);
    if (st == ZN_OK) st = read_keys(p, model, err);
    if (st == ZN_OK) st = zn_projector_build_graph(p, &graph, err);
    zn_graph_destroy(graph);
    return st == ZN_OK ? identify(p, err) : zn_error_prefix(err, st, "%s", p->path);
}

zn_status zn_projector_load(zn_projector *p, const char *path, const zn_model *model,
                            const zn_codec *codec, uint32_t image_tokens, bool *is_foreign,
                            zn_error *err) {
    *is_foreign = false;
    p->params.image_tokens = image_tokens;
    zn_status st = zn_path_format(p->path, err, "%s", path);
    if (st == ZN_OK) st = zn_gguf_open(path, &p->file, err);
    if (st == ZN_OK) st = check_file(p, model, codec, is_foreign, err);
    if (st != ZN_OK) zn_projector_unload(p);
    return st;
}

void zn_projector_unload(zn_projector *p) {
    zn_gguf_close(p->file);
    p->file = NULL;
    p->family = NULL;
    p->params = (zn_vision_params){0};
}

void zn_projector_close(zn_projector *p) {
    if (p) zn_projector_unload(p);
    free(p);
}

bool zn_projector_sees(const zn_projector *p) {
    return p && p->file;
}

uint32_t zn_projector_step_rows(const zn_projector *p) {
    return zn_projector_sees(p) && p->params.is_bidirectional ? p->params.tile_tokens : 0;
}

bool zn_projector_is_touched(const zn_projector *p) {
    return zn_projector_sees(p) && zn_gguf_is_touched(p->file);
}
