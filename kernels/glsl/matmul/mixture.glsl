// mixture.glsl: what the two halves of a mixture of experts (MoE) in decoding share. Both are
// matvecs for one token, in int8, and each token has blocks of its own.
#define EXTRAS MIXTURE_EXTRAS
#define LISTS_CODEBOOK
#define GRIDS EXTRA(grids)
#include "activations.glsl"

#include "matvec.glsl"

PairStrip load_pair_strip(uint format, uint strips, Address weights, uint tile, uint strip) {
    Tile at = tile_at(format, strips, weights, tile);
    uint pair = thread_id() % 8;
    return PairStrip(load_codes(format, strips, at, strip, stored_row_of(pair, 0)),
                     load_codes(format, strips, at, strip, stored_row_of(pair, 1)),
                     load_scales(format, strips, at, strip, pair));
}

void multiply_strip(uint format, PairStrip loaded, uint strip) {
    acc[0] += integer_products(format, loaded, affine_of(format, loaded.scales, 0),
                               affine_of(format, loaded.scales, 1), staged_strip(0, strip));
}

// lavapipe may load ahead of a test for null, so an absent vector is read from the weights.
float float_or(Address values, uint index, float absent) {
    float v = Floats(values != 0 ? values + 4 * index : weights_0).at[0];
    return values != 0 ? v : absent;
}
