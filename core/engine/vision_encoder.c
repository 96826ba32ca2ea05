/* Loads a vision encoder as a tenant of its own, and runs a picture through it a tile at a time. */
#include "engine/vision_encoder.h"

#include <math.h>

#include "placement/select.h"
#include "vision/patches.h"
#include "zinc_cancel.h"
#include "zinc_error.h"

/* With a `fit` to fill in, it is a dry run. */
static zn_status deploy(zn_vision_encoder *e, const zn_projector *projector,
                        const zn_settings *settings, zn_ledger *ledger, zn_memory_set *crowded,
                        zn_fit *fit, zn_error *err) {
    const zn_vision_params *vp = &projector->params;
    const zn_dim_limit limits[] = {{ZN_DIM_PATCHES, vp->tile_tokens * vp->merge * vp->merge},
                                   {ZN_DIM_GROUPS, vp->tile_tokens}};
    const zn_demand demand = {.ledger = ledger,
                              .n_slots = 1,
                              .context = 1,
                              .limits = limits,
                              .n_limits = ZN_COUNT(limits),
                              .is_auxiliary = true,
                              .part = "the vision encoder",
                              .crowded = crowded};
    e->projector = projector;
    e->watch.file = projector->file;
    zn_host_watch(&e->watch);
    zn_status st = zn_projector_build_graph(projector, &e->graph, err);
    if (st == ZN_OK) st = zn_select_backend(&e->deployment, e->graph, settings, &demand, fit, err);
    if (st == ZN_OK) return ZN_OK;
    zn_vision_encoder_clear(e);
    return zn_error_prefix(err, st, "loading the vision encoder");
}

zn_status zn_vision_encoder_load(zn_vision_encoder *e, const zn_projector *projector,
                                 const zn_settings *settings, zn_ledger *ledger,
                                 zn_memory_set *crowded, zn_error *err) {
    return deploy(e, projector, settings, ledger, crowded, NULL, err);
}

zn_status zn_projector_fit(const zn_projector *projector, const zn_settings *settings, zn_fit *fit,
                           zn_error *err) {
    zn_vision_encoder e = {0};
    zn_ledger *ledger;
    *fit = (zn_fit){0};
    zn_status st = zn_ledger_create(&ledger, err);
    if (st == ZN_OK) st = deploy(&e, projector, settings, ledger, NULL, fit, err);
    zn_vision_encoder_clear(&e);
    zn_ledger_destroy(ledger);
    return st;
}

void zn_vision_encoder_clear(zn_vision_encoder *e) {
    zn_deployment_clear(&e->deployment);
    zn_graph_destroy(e->graph);
    zn_host_unwatch(&e->watch);
    *e = (zn_vision_encoder){0};
}

static void *port(const zn_vision_encoder *e, const char *name) {
    return zn_runner_port(e->deployment.runner, zn_graph_port(e->graph, name));
}

static zn_status run_stage(const zn_vision_encoder *e, uint32_t stage, const uint32_t *dims,
                           const char *output, void *to, zn_error *err) {
    zn_runner *runner = e->deployment.runner;
    zn_fence fence;
    uint32_t wanted = zn_graph_port(e->graph, output);
    void *usual = zn_runner_redirect(runner, wanted, to);
    zn_status st = zn_runner_submit(runner, stage, dims, zn_port_bit(wanted), &fence, err);
    if (st == ZN_OK) st = zn_runner_wait(runner, &fence, err);
    zn_runner_redirect(runner, wanted, usual);
    return st;
}

static zn_status encode_tile(zn_vision_encoder *e, const zn_picture *picture, const zn_tiles *tiles,
                             uint32_t index, float *rows, zn_error *err) {
    const zn_vision_params *vp = &e->projector->params;
    uint32_t n_groups = picture->n_rows / picture->n_tiles, dims[ZN_MAX_DIMS] = {0};
    uint32_t n_patches = n_groups * vp->merge * vp->merge;
    dims[zn_graph_dim(e->graph, ZN_DIM_PATCHES)] = n_patches;
    dims[zn_graph_dim(e->graph, ZN_DIM_GROUPS)] = n_groups;
    if (vp->n_layers > 0) {
        const uint32_t span[ZN_SPAN_COLUMNS] = {[ZN_SPAN_ROWS] = n_patches};
        dims[zn_graph_dim(e->graph, ZN_DIM_SPANS)] = 1;
        memcpy(port(e, ZN_PORT_SPANS), span, sizeof span);
    }
    zn_patch_inputs inputs = {.patches = port(e, ZN_PORT_PATCHES)};
    const zn_size tile = picture->layout.tile;
    if (tile.width != e->placed.width || tile.height != e->placed.height) {
        inputs.places = port(e, ZN_PORT_PATCH_PLACES);
        inputs.turns = port(e, ZN_PORT_TURNS);
        e->placed = tile;
    }
    zn_write_patches(picture, tiles, index, inputs);
    float *groups = port(e, ZN_PORT_GROUPS);
    bool moves = e->projector->family->merging != ZN_MERGE_CONCATENATE;
    float *features = moves ? port(e, ZN_PORT_FEATURES) : groups;
    zn_status st = run_stage(e, ZN_MAIN_STAGE, dims, ZN_PORT_FEATURES, features, err);
    if (st != ZN_OK) return st;
    if (moves) zn_merge_groups(e->projector, features, n_groups, groups);
    return run_stage(e, zn_graph_stage(e->graph, ZN_STAGE_PROJECT), dims, ZN_PORT_PROJECTED,
                     rows + (size_t)index * n_groups * vp->output_width, err);
}

/* What passes is cached, so a fault must not. */
static zn_status check_rows(const zn_projector *p, const float *rows, size_t count, zn_error *err) {
    if (zn_gguf_is_overwritten(p->file))
        return zn_fail(err, ZN_BAD_FILE, "%.700s was changed while it was in use; try again",
                       p->path);
    bool are_finite = true;
    for (size_t i = 0; i < count; i++) are_finite &= isfinite(rows[i]) != 0;
    if (are_finite) return ZN_OK;
    return zn_fail(err, ZN_FAILED,
                   "an image's embeddings are not finite; %.700s may be damaged, or try another "
                   "backend",
                   p->path);
}

zn_status zn_vision_encode(zn_vision_encoder *e, const zn_picture *picture, float *rows,
                           zn_error *err) {
    zn_tiles own = {0};
    const zn_tiles *tiles = picture->kept.whole.rgb ? &picture->kept : &own;
    zn_status st = tiles == &own ? zn_picture_make_tiles(picture, &own, err) : ZN_OK;
    for (uint32_t i = 0; st == ZN_OK && i < picture->n_tiles; i++)
        st = zn_is_cancelled() ? zn_fail(err, ZN_CANCELLED, "encoding an image was cancelled")
                               : encode_tile(e, picture, tiles, i, rows, err);
    zn_tiles_free(&own);
    size_t count = (size_t)picture->n_rows * e->projector->params.output_width;
    return st == ZN_OK ? check_rows(e->projector, rows, count, err) : st;
}
