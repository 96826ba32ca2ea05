/* device.h: the CPU as an open device. */
#ifndef ZN_CPU_DEVICE_H
#define ZN_CPU_DEVICE_H

#include "pool.h"
#include "zinc_module.h"

struct zn_device {
    const zn_host *host;
    zn_pool *pool;
    uint32_t n_threads;
    zn_ticket last_ticket;
};

#endif
