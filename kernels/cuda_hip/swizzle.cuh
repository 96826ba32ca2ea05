// swizzle.cuh: the layout in which wgmma reads a matrix of halves from shared memory, which PTX
// calls the 128-byte swizzle. Each 8 rows lie together, as atoms of 64 columns. In an atom a row
// takes 128 bytes, and the order of its vectors of 16 depends on the row.
#pragma once
#include "common.cuh"

constexpr int ATOM_BYTES = 1024; // and an atom's alignment

// Returns where an element of a matrix of WIDTH columns is, in bytes.
template <int WIDTH> DEVICE u32 swizzled_at(u32 row, u32 column) {
    return (row / 8 * (WIDTH / 64) + column / 64) * ATOM_BYTES + row % 8 * 128 +
           (column % 64 * 2 ^ row % 8 * 16);
}
