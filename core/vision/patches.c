/* Cuts a tile into normalized patches with their positions, and merges the encoder's outputs. */
#include "vision/patches.h"

#include <math.h>

#include "graph/mrope.h"

/* A tile is part of a larger image, whose rows are `stride` bytes apart. */
typedef struct {
    const uint8_t *corner;
    size_t stride;
} tile_view;

static tile_view find_tile(const zn_picture *picture, const zn_tiles *tiles, uint32_t index) {
    const zn_size tile = picture->layout.tile;
    if (picture->layout.has_overview && index + 1 == picture->n_tiles)
        return (tile_view){tiles->overview.rgb, 3 * (size_t)tile.width};
    size_t across = tiles->whole.size.width / tile.width, stride = 3 * across * tile.width;
    return (tile_view){tiles->whole.rgb + index / across * tile.height * stride +
                           index % across * tile.width * 3,
                       stride};
}

static void write_pixels(const zn_vision_params *vp, tile_view tile, zn_patch patch, float *out) {
    size_t side = vp->patch;
    const uint8_t *corner = tile.corner + side * (patch.row * tile.stride + patch.column * 3);
    for (size_t c = 0; c < 3; c++) {
        float factor = 1 / (255 * vp->deviation[c]), offset = vp->mean[c] / vp->deviation[c];
        for (size_t y = 0; y < side; y++)
            for (size_t x = 0; x < side; x++)
                *out++ = (float)corner[y * tile.stride + 3 * x + c] * factor - offset;
    }
}

static void write_turns(const zn_projector *p, zn_patch patch, float *out) {
    size_t n_pairs = p->params.head_dim / 2;
    for (size_t i = 0; i < n_pairs; i++) {
        bool by_column = (i < n_pairs / 2) == p->family->turns_by_column_first;
        float steps = (float)(by_column ? patch.column : patch.row);
        zn_write_turn(steps * p->family->frequency(&p->params, i), 1, out + 2 * i);
    }
}

void zn_write_patches(const zn_picture *picture, const zn_tiles *tiles, uint32_t index,
                      zn_patch_inputs inputs) {
    const zn_projector *p = picture->projector;
    const zn_vision_params *vp = &p->params;
    const tile_view tile = find_tile(picture, tiles, index);
    const zn_size grid = {picture->layout.tile.width / vp->patch,
                          picture->layout.tile.height / vp->patch};
    uint32_t m = vp->merge, groups_across = grid.width / m;
    for (size_t i = 0; i < (size_t)grid.width * grid.height; i++) {
        uint32_t group = i / (m * m), within = i % (m * m);
        const zn_patch patch = {group / groups_across * m + within / m,
                                group % groups_across * m + within % m, grid};
        write_pixels(vp, tile, patch, inputs.patches + i * 3 * vp->patch * vp->patch);
        if (inputs.places) p->family->place(vp, patch, inputs.places + i * vp->width);
        if (inputs.turns) write_turns(p, patch, inputs.turns + i * vp->head_dim);
    }
}

/* The bias is for the mean times the root of the width, a factor that the next norm removes. */
static float standardize(const zn_vision_params *vp, size_t column, float mean) {
    if (!vp->standard_bias) return mean;
    return (mean - vp->standard_bias[column] / sqrtf((float)vp->width)) *
           vp->standard_scale[column];
}

void zn_merge_groups(const zn_projector *p, const float *features, uint32_t n_groups,
                     float *groups) {
    size_t width = p->params.width, n = (size_t)p->params.merge * p->params.merge;
    zn_merging merging = p->family->merging;
    for (size_t g = 0; g < n_groups; g++, features += n * width) {
        for (size_t e = 0; e < width; e++) {
            float sum = 0;
            for (size_t k = 0; k < n; k++) {
                sum += features[k * width + e];
                if (merging == ZN_MERGE_INTERLEAVE) *groups++ = features[k * width + e];
            }
            if (merging == ZN_MERGE_MEAN) *groups++ = standardize(&p->params, e, sum / (float)n);
        }
    }
}
