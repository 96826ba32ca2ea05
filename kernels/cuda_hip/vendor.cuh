// vendor.cuh: what differs between NVIDIA's and AMD's GPUs. Both give the same names, and need no
// toolkit header. AMD is 0, or the generation: 11 or 12.
//
// A warp is 32 lanes, all of which take part in a call that involves more than one. A pair of
// halves travels as a u32, the first in the low 16 bits.
//
// Matrices are made of fragments of 8 x 8, in which lane 4g + t holds columns 2t and 2t + 1 of row
// g. A left operand is 16 x 16: fragments upper left, lower left, upper right, lower right. A right
// operand is given by its transpose. Accumulators are 16 x 8: the upper pair, then the lower pair.
// Those of mma_wide and mma_step are held in the vendor's own order, until settle() puts them in
// this one.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define UNROLL _Pragma("unroll")

#if AMD
#include "amd_tiles.cuh"
#else
#include "nvidia_tiles.cuh"
#endif
