/* Lengthens the steps in which a mixture of experts reads prompts, where a GPU has memory to spare.
 * A step reads every expert once, and multiplies it by only its own share of the rows. */
#include "graph/traffic.h"
#include "placement/fit.h"

/* With so many rows, an expert's products take longer than reading it. */
#define EXPERT_ROWS 256
#define MOST_STEP_TOKENS 8192
/* Longer steps may take this part of what the model leaves free. Other models may want the rest. */
#define SHARE_OF_SPARE 0.25

static bool may_lengthen(const zn_deployment *d, const zn_demand *demand) {
    const zn_device_info *device = &d->backends[ZN_PLACE_CHOSEN].info;
    return !demand->step_tokens && !demand->whole_texts && !demand->all_logits &&
           !demand->is_auxiliary && device->device_class == ZN_DEVICE_DISCRETE &&
           !device->step_rows && d->placement.n_devices == 1 && !d->is_cramped &&
           !d->placement.n_cached_layers && !zn_deployment_uses_cpu(d);
}

/* Leaves the deployment measured for that step, with the context and the pool that it had. */
static zn_status try_step(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                          uint32_t tokens, zn_error *err) {
    bool fits;
    d->step_tokens = tokens;
    zn_status st = zn_fit_try(d, graph, demand, d->context, &fits, err);
    d->shape.step_tokens = zn_fit_step_rows(graph);
    return st;
}

zn_status zn_fit_longer_steps(zn_deployment *d, zn_model_graph *graph, const zn_demand *demand,
                              zn_error *err) {
    const zn_traffic traffic = zn_graph_traffic(graph, ZN_MAIN_STAGE);
    if (traffic.experts == 0 || !may_lengthen(d, demand)) return ZN_OK;
    double spare = zn_fit_spare_with_pool(d, graph, demand);
    uint32_t tokens = zn_deployment_step_tokens(d, demand), kept = 0;
    while (tokens == zn_fit_step_rows(graph) && 2 * tokens <= MOST_STEP_TOKENS &&
           tokens * traffic.expert_share < EXPERT_ROWS) {
        tokens *= 2;
        zn_error ignored;
        if (try_step(d, graph, demand, tokens, &ignored) != ZN_OK ||
            zn_fit_spare_with_pool(d, graph, demand) < (1 - SHARE_OF_SPARE) * spare ||
            !zn_deploy_is_all_claimed(d, graph))
            return try_step(d, graph, demand, kept, err);
        kept = tokens;
    }
    return ZN_OK;
}
