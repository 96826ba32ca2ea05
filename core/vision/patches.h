/* patches.h: the host's part of encoding a tile. Patches go group by group, and groups row by row,
 * so that merging joins neighbouring rows. Threads: any. */
#ifndef ZN_VISION_PATCHES_H
#define ZN_VISION_PATCHES_H

#include "vision/picture.h"

/* These are the main stage's inputs. The last two depend only on the tile's size, and either may be
 * NULL. */
typedef struct zn_patch_inputs {
    float *patches, *places, *turns;
} zn_patch_inputs;

/* Writes the inputs for one of a picture's tiles. */
void zn_write_patches(const zn_picture *picture, const zn_tiles *tiles, uint32_t index,
                      zn_patch_inputs inputs);
/* Writes the second stage's input from the first one's output, unless the family concatenates,
 * which moves nothing. */
void zn_merge_groups(const zn_projector *projector, const float *features, uint32_t n_groups,
                     float *groups);

#endif
