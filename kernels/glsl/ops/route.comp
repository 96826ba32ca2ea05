#version 460
// route.comp: top-k gating for a mixture of experts (MOE_ROUTE). A block takes one token.
#define ARGUMENTS ROUTE_ARGUMENTS
#include "routing.glsl"

void main() {
    if (gl_WorkGroupID.x >= count_at(n_rows)) return;
    choose_experts(gl_WorkGroupID.x);
    store_routing(gl_WorkGroupID.x);
}
