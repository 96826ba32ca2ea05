/* scale.c: the K-quants' search for a scale. One that just spans the weights is seldom the best.
 * Scales near it are tried, each is refitted to the codes that it gives by least squares, and the
 * least error wins. */
#include "quant/scale.h"

#include <math.h>

/* The accumulators are independent, so that the compiler can keep them in one vector. */
enum { LANES = 4 };

/* The comparisons are written so that NaN becomes the lowest code. */
static inline float nearest(float value, float lowest, float highest) {
    value = value > lowest ? value : lowest;
    value = value < highest ? value : highest;
    return (value + 0x1.8p23f) - 0x1.8p23f;
}

static float inverse_of(float scale) {
    return fabsf(scale) > 1e-30f ? 1 / scale : 0;
}

static float total(const float *lanes) {
    return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]);
}

/* These are a group's sums of its codes, of their squares, and of each code times its weight. */
typedef struct {
    float codes, squares, products;
} moments;

static moments measure(const float *weights, int n, float inverse, float minimum, float lowest,
                       float highest) {
    float codes[LANES] = {0}, squares[LANES] = {0}, products[LANES] = {0};
    for (const float *w = weights; w < weights + n; w += LANES) {
        for (int i = 0; i < LANES; i++) {
            float code = nearest((w[i] + minimum) * inverse, lowest, highest);
            codes[i] += code;
            squares[i] += code * code;
            products[i] += code * w[i];
        }
    }
    return (moments){total(codes), total(squares), total(products)};
}

float zn_scale_centred(const float *weights, int n, int half) {
    enum { TRIES = 24 };
    float extreme = 0, best = 0, best_gain = 0;
    for (int i = 0; i < n; i++)
        if (fabsf(weights[i]) > fabsf(extreme)) extreme = weights[i];
    /* The extreme weight goes near the lowest code, since that side is the longer. */
    for (int t = 0; t < TRIES; t++) {
        float code = -(float)half * (0.8f + 0.3f * (float)t / TRIES);
        moments m =
            measure(weights, n, code * inverse_of(extreme), 0, -(float)half, (float)half - 1);
        if (m.squares == 0 || m.products * m.products <= best_gain * m.squares) continue;
        best = m.products / m.squares;
        best_gain = best * m.products;
    }
    return best;
}

zn_scale zn_scale_shifted(const float *weights, int n, int highest) {
    /* Each try moves the ends of the range inwards by one of these numbers of steps. */
    static const float cuts[] = {-0.3f, 0, 0.25f, 0.5f, 0.8f};
    enum { CUTS = sizeof cuts / sizeof *cuts };
    float low = 0, high = weights[0], sum = 0, count = (float)n, best_gain = -1;
    for (int i = 0; i < n; i++) {
        low = weights[i] < low ? weights[i] : low;
        high = weights[i] > high ? weights[i] : high;
        sum += weights[i];
    }
    float step = (high - low) / (float)highest;
    zn_scale best = {step, -low};
    for (int t = 0; t < CUTS * CUTS; t++) {
        float first = low + step * cuts[t / CUTS], last = high - step * cuts[t % CUTS];
        moments m = measure(weights, n, (float)highest * inverse_of(last - first), -first, 0,
                            (float)highest);
        float spread = count * m.squares - m.codes * m.codes;
        if (spread <= 0) continue;
        zn_scale fit = {(count * m.products - m.codes * sum) / spread, 0};
        fit.minimum = (fit.scale * m.codes - sum) / count;
        if (fit.minimum < 0) fit = (zn_scale){m.products / m.squares, 0};
        /* At a least-squares fit, the error is the weights' own squares less this. */
        float gain = fit.scale * m.products - fit.minimum * sum;
        if (fit.scale < 0 || gain <= best_gain) continue;
        best = fit;
        best_gain = gain;
    }
    return best;
}

float zn_scale_error(const float *weights, int n, zn_scale fit, int lowest, int highest) {
    float inverse = inverse_of(fit.scale), errors[LANES] = {0};
    for (const float *w = weights; w < weights + n; w += LANES) {
        for (int i = 0; i < LANES; i++) {
            float shifted = w[i] + fit.minimum;
            float off =
                shifted - fit.scale * nearest(shifted * inverse, (float)lowest, (float)highest);
            errors[i] += off * off;
        }
    }
    return total(errors);
}

void zn_scale_codes(const float *weights, int n, zn_scale fit, int lowest, int highest,
                    uint8_t *codes) {
    float inverse = inverse_of(fit.scale);
    for (int i = 0; i < n; i++) {
        float code = nearest((weights[i] + fit.minimum) * inverse, (float)lowest, (float)highest);
        codes[i] = (uint8_t)((int)code - lowest);
    }
}
