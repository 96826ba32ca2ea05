/* host.c: a minimal host table, and a CPU device, for the tests of ops. */
#include "ops/host.h"

#include "quant/quant.h"
#include "zinc_cpu.h"

uint64_t zn_test_copied_bytes;

static void log_line(uint32_t level, const char *text) {
    if (level <= ZN_LOG_WARNING) fprintf(stderr, "%s\n", text);
}

static int32_t progress(const char *stage, uint64_t done, uint64_t total) {
    (void)stage, (void)done, (void)total;
    return 1;
}

static int32_t dequantize(uint32_t type, const void *src, float *dst, uint64_t n) {
    return zn_dequantize(type, src, dst, n);
}

static void weights_copied(const void *data, uint64_t size) {
    (void)data;
    zn_test_copied_bytes += size;
}

zn_status zn_test_open_cpu(const char *key, const char *value, zn_conform_device *out,
                           zn_error *err) {
    static const zn_host host = {
        .size = ZN_HOST_SIZE,
        .abi_version = ZN_ABI_VERSION,
        .log = log_line,
        .progress = progress,
        .dequantize = dequantize,
        .weights_copied = weights_copied,
    };
    /* An odd count shares work unevenly, and is the same on every machine. */
    const zn_option options[] = {{"threads", "3"}, {key, value}};
    *out = (zn_conform_device){.module = zn_cpu_module(&host)};
    return out->module->device_open(0, options, 2, &out->device, err);
}
