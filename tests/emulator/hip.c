/* hip.c: what only the stand-in for libamdhip64 has. */
#include <stdlib.h>

#include "device.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

ZN_HIP_FUNCTIONS(DECLARE_OWN)

const int emulated_version = 70000000;

uint32_t emulated_unasked_shared_bytes(void) {
    return 64 << 10;
}

const char *hipGetErrorString(int status) {
    return "emulated failure";
}

int hipSetDevice(int device) {
    return 0;
}

int hipGetDevicePropertiesR0600(zn_hip_properties *p, int device) {
    const char *chip = getenv("EMULATED_CHIP");
    snprintf(p->gcnArchName, sizeof p->gcnArchName, "%s", chip ? chip : "gfx1100");
    p->sharedMemPerBlock = emulated_unasked_shared_bytes();
    p->warpSize = p->gcnArchName[3] == '9' ? 64 : 32;
    p->multiProcessorCount = (int)emulated_setting("EMULATED_PROCESSORS", 6);
    p->integrated = 0;
    return 0;
}

int hipModuleLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z,
                          unsigned shared_bytes, void *stream, void **arguments, void **extra) {
    work w = {.kernel = function,
              .grid = {grid_x, grid_y, grid_z},
              .threads = block_x,
              .shared_bytes = shared_bytes};
    int status = emulated_prepare(&w, arguments);
    return status ? status : emulated_queue(&w, stream);
}
