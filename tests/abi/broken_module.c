/* A module with one fault, which FAULT names. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "zinc_cpu.h"

static bool has_fault(const char *name) {
    return strcmp(FAULT, name) == 0;
}

__attribute__((constructor)) static void on_load(void) {
    if (has_fault("crash")) abort();
    if (has_fault("exit")) _exit(0);
    while (has_fault("hang")) pause();
}

static zn_status no_driver(uint32_t index, zn_device_info *info, zn_error *err) {
    (void)index, (void)info;
    return zn_fail(err, ZN_NOT_FOUND, "libmock.so.1 was not found; install the mock driver");
}

static zn_status odd_pages(uint32_t index, zn_device_info *info, zn_error *err) {
    info->page_multiple = 96;
    return index == 0 ? ZN_OK : zn_fail(err, ZN_NOT_FOUND, "no such device");
}

const zn_module *zinc_module_entry(const zn_host *host) {
    static zn_module module;
    module = *zn_cpu_module(host);
    module.name = FAULT;
    if (has_fault("nodriver")) module.device_info = no_driver;
    if (has_fault("partial")) module.submit = NULL;
    if (has_fault("newer")) module.abi_version++;
    if (has_fault("stunted")) module.size = ZN_END_OF(zn_module, submit);
    if (has_fault("oddpages")) module.device_info = odd_pages;
    return has_fault("future") ? NULL : &module;
}
