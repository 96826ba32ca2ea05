// route.cu: top-k gating for a mixture of experts (MOE_ROUTE). A block takes one token.
#include "routing.cuh"

KERNEL(1)
route(PARAMETERS(ROUTE_ARGUMENTS)) {
    begin_kernel();
    u64 token = blockIdx.x;
    if (token >= *n_rows) return;
    __shared__ Routing routing;
    routing.choose(logits + token * EXPERTS, route_bias);
    if (thread_id() < CHOICES)
        routing.store(ids + token * CHOICES, shares + token * CHOICES, route_scales);
}
