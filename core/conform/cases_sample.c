/* cases_sample.c: the cases of sampling (SAMPLE): each setting of temperature, top-k, top-p and
 * min-p against each shape of logits. */
#include "conform/sampler.h"

/* With `kept`, a node makes the logits and they are an output, which the edits must not reach. */
static void sample(zn_trial *t, const char *name, uint32_t vocabulary, uint32_t rounds, bool kept) {
    if (!zn_trial_begin(t, "sample/%s", name)) return;
    zn_sampler_limit(t, ZN_SAMPLER_MAX_ROWS);
    uint32_t given = zn_trial_input(t, ZN_F32, ZN_TRIAL_O, vocabulary), logits = given;
    if (kept) logits = zn_trial_output(t, zn_trial_op(t, ZN_OP_ADD, ZN_OPERANDS(given, given)));
    t->values[logits].infinite = true;
    zn_sampler s = zn_sampler_add(t, logits);
    zn_trial_start(t);
    static const uint32_t counts[] = {1, 33, 1, 0, 4, 1, 4, 1, 1};
    for (size_t i = 0; i < rounds * ZN_COUNT(counts) && zn_trial_ok(t); i++)
        zn_sampler_run(t, &s, 0, given, counts[i % ZN_COUNT(counts)]);
    zn_trial_end(t);
}

void zn_conform_sample(zn_trial *t) {
    sample(t, "500", 500, 12, false);
    sample(t, "kept", 1027, 2, true);
    sample(t, "32003-large", 32003, 2, false);
    sample(t, "151936-large", 151936, 2, false);
}
