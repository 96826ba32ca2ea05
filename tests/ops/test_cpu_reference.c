/* SAMPLE's reference and the suite's judge, against results worked out from ops.md. The reference's
 * other ops are checked against llama.cpp's logits in tests/models. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <math.h>

#include "conform/sample_judge.h"
#include "reference.h"
#include "zinc_error.h"

static void test_sample(void **state) {
    (void)state;
    enum { N = 5 };
    /* The logits are the logarithms of 0.1, 0.4, 0.2, 0.2 and 0.1. */
    static const struct {
        const char *name;
        float controls[ZN_SAMPLE_COLUMNS];
        float scale, bias; /* of token 1 */
        int32_t token;
    } cases[] = {
        {"greedy", {0, 0, 1, 0, 0.99F}, 1, 0, 1},
        {"greedy takes the first of a tie", {0, 0, 1, 0, 0}, 1, -INFINITY, 2},
        {"a scale of 2 squares 0.4", {0, 0, 1, 0, 0}, 2, 0, 2},
        {"sums run in id order", {1, 0, 1, 0, 0.05F}, 1, 0, 0},
        {"0.69 is short of 0.7", {1, 0, 1, 0, 0.69F}, 1, 0, 2},
        {"0.71 is past it", {1, 0, 1, 0, 0.71F}, 1, 0, 3},
        {"at 0.5 the weights are 1, 16, 4, 4, 1", {0.5F, 0, 1, 0, 16.9F / 26}, 1, 0, 1},
        {"top-k keeps a tie whole", {1, 2, 1, 0, 0.99F}, 1, 0, 3},
        {"top-p below the first", {1, 0, 0.39F, 0, 0.99F}, 1, 0, 1},
        {"top-p above the first", {1, 0, 0.41F, 0, 0.99F}, 1, 0, 3},
        {"top-p counts what top-k left", {1, 3, 0.49F, 0, 0.99F}, 1, 0, 1},
        {"top-p comes before temperature", {100, 0, 0.39F, 0, 0.99F}, 1, 0, 1},
        {"min-p is relative to the best", {1, 0, 1, 0.3F, 0.99F}, 1, 0, 3},
        {"an infinite logit", {1, 0, 1, 0, 0.5F}, 1, INFINITY, -1},
        {"a NaN", {0, 0, 1, 0, 0.5F}, 1, NAN, -1},
    };
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        float logits[N] = {logf(0.1F), logf(0.4F), logf(0.2F), logf(0.2F), logf(0.1F)};
        float edit[] = {cases[i].scale, cases[i].bias}, scratch[2 * N];
        int32_t one = 1, no_mask = -1, token = -2;
        zn_cpu_op op = {
            .in = {{.data = (uint8_t *)logits, .columns = N},
                   {.data = (uint8_t *)cases[i].controls},
                   {.data = (uint8_t *)&one},
                   {.data = (uint8_t *)&one},
                   {.data = (uint8_t *)edit},
                   {.data = (uint8_t *)&no_mask}},
            .out = {{.data = (uint8_t *)&token}},
        };
        zn_reference_sample(&op, 0, 1, scratch);
        if (token != cases[i].token) fail_msg("%s: the reference gives %d", cases[i].name, token);
        logits[1] = logits[1] * cases[i].scale + cases[i].bias;
        zn_ranked_logit ranked[N];
        for (int32_t id = -1; id <= N; id++)
            if (zn_sample_allows(logits, N, cases[i].controls, id, ranked) != (id == token))
                fail_msg("%s: the judge is wrong about %d", cases[i].name, id);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_sample)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
