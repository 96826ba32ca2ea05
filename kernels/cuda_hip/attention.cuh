// attention.cuh: what the two attention kernels share. Scores are kept in units of log2.
#pragma once
#include "heads.cuh"

constexpr int GROUP = Q_HEADS / KV_HEADS;

struct Span {
    int first_row, rows, first_page;
};

#define ATTENTION_PARAMETERS \
    const Span *spans, const int *pages, float *out, float *partials, u32 *counters

DEVICE float score_scale() {
    return __uint_as_float(SCALE_BITS) * LOG2_E;
}

// The running maximum starts here rather than at minus infinity, so that a range in which every
// position is masked never computes infinity minus infinity.
constexpr float NO_SCORE = -1e30f;
