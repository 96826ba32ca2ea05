/* device.h: the CPU as an open device. */
#ifndef ZN_CPU_DEVICE_H
#define ZN_CPU_DEVICE_H

#include <pthread.h>

#include "capabilities.h"
#include "kernels.h"
#include "pool.h"

struct zn_device {
    const zn_host *host;
    const zn_cpu_kernels *kernels; /* NULL for the reference */
    zn_pool *pool;
    pthread_mutex_t
        pool_lock; /* a run or an expert worker holds it, perhaps on different threads */
    uint32_t n_threads;
    zn_ticket last_ticket;
};

extern const zn_capabilities zn_cpu_capabilities;

#endif
