/* host.h: the least that the CPU module needs of a host, for tests that have no runtime. */
#ifndef ZN_TESTS_OPS_HOST_H
#define ZN_TESTS_OPS_HOST_H

#include "conform/conform.h"

/* Opens the CPU with one option. The caller closes out->device. */
zn_status zn_test_open_cpu(const char *key, const char *value, zn_conform_device *out,
                           zn_error *err);

/* The bytes that modules have passed to weights_copied. */
extern uint64_t zn_test_copied_bytes;

#endif
