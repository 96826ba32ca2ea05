/* fragments.c: finds which lane holds which element of a cooperative matrix, by trying the layouts
 * that the kernels know. */
#include "context.h"

typedef struct trial {
    zn_gpu_address result;
    uint32_t *fits; /* in host memory */
    zn_gpu_fence *fence;
} trial;

static zn_status try_layout(zn_gpu_context *c, const zn_gpu_driver *driver, const trial *t,
                            zn_error *err) {
    zn_gpu_launch launch = {.spec = {.id = ZN_GPU_CHECK_FRAGMENTS, .threads = c->target.subgroup},
                            .grid = {1, 1, 1},
                            .arguments = {t->result}};
    *t->fits = 0;
    zn_status st = driver->compile(c, &launch.spec, &launch.kernel, err);
    if (st != ZN_OK) return st;
    st = driver->launch(c, &launch, err);
    if (st == ZN_OK) st = driver->download(c, t->fits, t->result, sizeof *t->fits, err);
    if (st == ZN_OK) st = driver->signal(c, t->fence, err);
    if (st == ZN_OK) st = driver->await(c, t->fence, UINT64_MAX, err);
    if (st != ZN_OK) zn_vk_finish(c);
    driver->release_kernel(c, launch.kernel);
    return st;
}

bool zn_vk_may_share_rows(const zn_vk_target *t) {
    return t->subgroup == 32 && t->matrix.m * t->matrix.n * t->matrix.k == 16 * 16 * 16;
}

zn_status zn_vk_find_layout(zn_gpu_context *c, const zn_gpu_driver *driver, zn_error *err) {
    zn_vk_target *v = &c->target;
    trial t = {0};
    void *host = NULL;
    zn_status st = driver->allocate(c, sizeof *t.fits, &t.result, err);
    if (st == ZN_OK) st = driver->allocate_host(c, sizeof *t.fits, &host, err);
    if (st == ZN_OK) st = driver->create_fence(c, &t.fence, err);
    t.fits = host;
    for (v->lane_parts = zn_vk_may_share_rows(v) ? 4 : 1; st == ZN_OK && v->lane_parts > 0;
         v->lane_parts /= 2) {
        st = try_layout(c, driver, &t, err);
        if (st == ZN_OK && *t.fits == 1) break;
    }
    if (t.fence) driver->release_fence(c, t.fence);
    if (host) driver->release_host(c, host);
    if (t.result) driver->release(c, t.result);
    return st;
}
