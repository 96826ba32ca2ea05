/* delta.h: one token's update by the gated delta rule (linear attention). Its share of the state
 * stays in the first-level cache from one token to the next, so the plain recurrence serves prompts
 * too. */
#ifndef ZN_CPU_VECTOR_DELTA_H
#define ZN_CPU_VECTOR_DELTA_H

static void delta_step(const zn_delta_step *step) {
    enum { VECTORS = ZN_DELTA_COLUMNS / LANES };
    const zn_delta_step s = *step; /* a copy, which no store can change */
    vf delta[VECTORS], y[VECTORS];
    UNROLL for (size_t v = 0; v < VECTORS; v++) delta[v] = y[v] = vf_all(0);
    for (size_t i = 0; i < s.d; i++) {
        UNROLL for (size_t v = 0; v < VECTORS; v++) {
            vf m = vf_load(s.from + i * ZN_DELTA_COLUMNS + v * LANES);
            delta[v] = vf_fma(m, vf_all(s.k[i]), delta[v]);
        }
    }
    UNROLL for (size_t v = 0; v < VECTORS; v++) {
        if (v * LANES >= s.n_columns) continue;
        vf wanted = vf_load_some(s.v + v * LANES, s.n_columns - v * LANES, 0);
        delta[v] = s.beta * (wanted - s.decay * delta[v]);
    }
    for (size_t i = 0; i < s.d; i++) {
        const vf k = vf_all(s.k[i]), q = vf_all(s.q[i]);
        UNROLL for (size_t v = 0; v < VECTORS; v++) {
            size_t at = i * ZN_DELTA_COLUMNS + v * LANES;
            vf m = vf_fma(k, delta[v], s.decay * vf_load(s.from + at));
            vf_store(s.to + at, m);
            y[v] = vf_fma(m, q, y[v]);
        }
    }
    UNROLL for (size_t v = 0; v < VECTORS; v++) {
        if (v * LANES < s.n_columns) vf_store_some(s.y + v * LANES, s.n_columns - v * LANES, y[v]);
    }
}

#endif
