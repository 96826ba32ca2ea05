/* The linker sends the server's call of srv_pool_start here, so that the pool has two workers. */
#include "models/pool.h"

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(srv_pool_start) __real_srv_pool_start, __wrap_srv_pool_start;

zn_status __wrap_srv_pool_start(const zn_settings *settings, uint32_t n_workers, srv_model *first,
                                srv_pool **out, zn_error *err) {
    (void)n_workers;
    return __real_srv_pool_start(settings, 2, first, out, err);
}
/* NOLINTEND(bugprone-reserved-identifier) */
