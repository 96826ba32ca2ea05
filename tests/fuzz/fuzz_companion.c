/* The input is a byte for a role, a byte that picks one of seeds.py's models, a byte of options,
 * and the header of that model's projector, trained drafter or LoRA adapter. Zeros are added for
 * its tensors. Its weights must lie inside their tensors, and an image must fit what was loaded for
 * it.
 */
#include "graph/replay.h"
#include "graph/short_head.h"
#include "graph_check.h"
#include "support.h"
#include "vision/patches.h"

enum { PREFIX = 3, TENSOR_BYTES = 544 << 10, MOST_DRAWN_PIXELS = 1 << 15 };

/* ---- Projectors ---- */

/* A GIF's screen may have any size, whatever its frame. */
static zn_picture *blank_picture(const zn_projector *p, zn_size size, bool is_low_detail) {
    static const char rest[] = "\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2\x44\1\0;";
    const uint16_t sides[] = {size.width, size.height};
    zn_buffer file = {0};
    zn_buffer_puts(&file, "GIF89a");
    zn_buffer_append(&file, sides, sizeof sides);
    zn_buffer_append(&file, rest, sizeof rest - 1);
    zn_picture *picture;
    REQUIRE(zn_picture_open(p, &file, is_low_detail, &(zn_content_hash){0}, &picture, NULL) ==
            ZN_OK);
    return picture;
}

static void check_layout(const zn_picture *picture) {
    const zn_projector *p = picture->projector;
    const zn_vision_params *vp = &p->params;
    const zn_image_layout *layout = &picture->layout;
    REQUIRE(picture->n_rows > 0 && zn_tile_rows(vp, layout->tile) <= vp->tile_tokens);
    REQUIRE(picture->n_tiles == 1 || picture->n_rows <= vp->image_tokens);
    REQUIRE((uint64_t)layout->size.width * layout->size.height <= ZN_MAX_IMAGE_PIXELS);
    zn_buffer text = {0};
    p->family->spell(vp, layout, &text);
    uint64_t n_spans = 0;
    for (size_t i = 0; i < text.size; i++) n_spans += text.data[i] == *ZN_SPAN_MARK;
    REQUIRE(n_spans * layout->span_rows == picture->n_rows);
    zn_buffer_free(&text);
}

/* Returns so many rows for the port, or NULL if the graph has none. */
static float *rows_of(const zn_model_graph *graph, const char *port, size_t n_rows) {
    size_t width = fuzz_port_width(graph, port);
    return width && n_rows ? calloc(n_rows * width, sizeof(float)) : NULL;
}

/* This is the host's part of encoding the last tile. */
static void encode(const zn_picture *picture, const zn_model_graph *graph) {
    const zn_projector *p = picture->projector;
    zn_tiles tiles;
    REQUIRE(zn_picture_make_tiles(picture, &tiles, NULL) == ZN_OK);
    size_t n_groups = picture->n_rows / picture->n_tiles;
    size_t n_patches = n_groups * p->params.merge * p->params.merge;
    float *rows[] = {
        rows_of(graph, ZN_PORT_PATCHES, n_patches), rows_of(graph, ZN_PORT_PATCH_PLACES, n_patches),
        rows_of(graph, ZN_PORT_TURNS, n_patches), rows_of(graph, ZN_PORT_FEATURES, n_patches),
        rows_of(graph, ZN_PORT_GROUPS, n_groups)};
    zn_write_patches(picture, &tiles, picture->n_tiles - 1,
                     (zn_patch_inputs){rows[0], rows[1], rows[2]});
    if (p->family->merging != ZN_MERGE_CONCATENATE) zn_merge_groups(p, rows[3], n_groups, rows[4]);
    for (size_t i = 0; i < ZN_COUNT(rows); i++) free(rows[i]);
    zn_tiles_free(&tiles);
}

static void look(const zn_projector *p, const zn_model_graph *graph, uint64_t state) {
    const zn_size small = {1 + fuzz_draw(&state, 60), 1 + fuzz_draw(&state, 60)};
    const zn_size sizes[] = {small, {ZN_MAX_IMAGE_SIDE, 1}, {2, ZN_MAX_IMAGE_SIDE}, {8192, 8192}};
    for (size_t i = 0; i < ZN_COUNT(sizes); i++) {
        zn_picture *picture = blank_picture(p, sizes[i], fuzz_draw(&state, 2));
        check_layout(picture);
        const zn_size resized = picture->layout.size;
        if (i == 0 && resized.width * resized.height <= MOST_DRAWN_PIXELS) encode(picture, graph);
        zn_picture_release(picture);
    }
}

static void try_projector(const fuzz_model *m, const char *path, uint8_t choice) {
    const zn_projector_options options = {path, .image_tokens =
                                                    choice < 255 ? choice : ZN_MAX_IMAGE_TOKENS};
    zn_projector *p;
    zn_error err = {0};
    if (!fuzz_succeeds(zn_projector_open(m->model, m->codec, &options, &p, &err), &err)) return;
    zn_model_graph *graph;
    REQUIRE(zn_projector_build_graph(p, &graph, NULL) == ZN_OK);
    fuzz_check_graph(graph, p->file);
    REQUIRE(fuzz_port_width(graph, ZN_PORT_PROJECTED) == m->model->hparams.width);
    /* In a block of its own, the table has ends that AddressSanitizer knows. */
    float *places = NULL;
    if (p->params.places) {
        size_t bytes = zn_gguf_find_tensor(p->file, "v.position_embd.weight")->bytes;
        REQUIRE((places = malloc(bytes)) != NULL);
        p->params.places = memcpy(places, p->params.places, bytes);
    }
    look(p, graph, choice);
    free(places);
    zn_graph_destroy(graph);
    zn_projector_close(p);
}

/* ---- Drafters and adapters ---- */

static void build(const zn_model *model, const zn_model *drafter, const zn_gguf *file,
                  uint8_t choice) {
    const zn_graph_options options = {.kv_types = {ZN_F16, ZN_F16}, .drafter = drafter};
    zn_model_graph *graph;
    zn_error err = {0};
    if (!fuzz_succeeds(zn_model_build_graph(model, options, &graph, &err), &err)) return;
    uint32_t vocab_size = zn_model_vocab_size(model);
    REQUIRE(fuzz_port_width(graph, ZN_PORT_LOGITS) == vocab_size);
    REQUIRE((uint32_t)graph->drafter.mask_token < vocab_size);
    REQUIRE(!drafter || fuzz_port_width(graph, ZN_PORT_DRAFT_LOGITS) > 0);
    REQUIRE(zn_graph_add_short_head(graph, choice, NULL) == ZN_OK);
    REQUIRE(zn_graph_set_replay(graph, choice & 1, NULL) == ZN_OK);
    fuzz_check_graph(graph, file);
    zn_graph_destroy(graph);
}

static void try_drafter(const fuzz_model *m, const char *path, uint8_t choice) {
    zn_model *drafter;
    zn_error err = {0};
    if (!fuzz_succeeds(zn_model_open_draft(path, &drafter, &err), &err)) return;
    if (zn_model_is_drafter(drafter)) build(m->model, drafter, drafter->file, choice);
    zn_model_close(drafter);
}

/* The shared model stays as it is, since a copy gets the adapters. */
static void try_adapter(const fuzz_model *m, const char *path, uint8_t choice) {
    zn_model model = *m->model;
    zn_error err = {0};
    for (int i = 0; i <= choice % 2; i++)
        fuzz_succeeds(zn_model_add_adapter(&model, zn_str_of(path), 0.5f, &err), &err);
    if (model.n_adapters > 0)
        build(&model, zn_model_has_mtp(&model) ? &model : NULL, model.file, choice);
    for (uint32_t i = 0; i < model.n_adapters; i++) {
        zn_gguf_close(model.adapters[i].file);
        free(model.adapters[i].path);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static void (*const roles[])(const fuzz_model *, const char *,
                                 uint8_t) = {try_projector, try_drafter, try_adapter};
    if (size < PREFIX) return 0;
    zn_log_set_level(ZN_LOG_ERROR);
    const fuzz_model *m = fuzz_model_at(data[1]);
    const zn_str header = {(const char *)data + PREFIX, size - PREFIX};
    roles[data[0] % ZN_COUNT(roles)](m, fuzz_write("given.gguf", header, TENSOR_BYTES), data[2]);
    return 0;
}
