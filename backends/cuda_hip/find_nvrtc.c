/* find_nvrtc.c: finds an NVRTC that can compile for the chip. A machine often has several, from
 * toolkits, conda and pip, and an old one knows no new chip. */
#include "find_nvrtc.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { MAX_ARCHITECTURES = 256 };

#define PIP_FOLDERS "/lib/python3*/*-packages/nvidia/cu*/lib"

static const zn_library_place places[] = {
    {"CUDA_HOME", "/lib64"},
    {"CUDA_PATH", "/lib64"},
    {NULL, "/usr/local/cuda/lib64"},
    {NULL, "/opt/cuda/lib64"},
    {NULL, "/usr/local/cuda-*/lib64"},
    {"CONDA_PREFIX", "/lib"},
    {"CONDA_PREFIX", PIP_FOLDERS},
    {"VIRTUAL_ENV", PIP_FOLDERS},
    {"HOME", "/.local" PIP_FOLDERS},
    {NULL, "/usr/local" PIP_FOLDERS},
    {0},
};

typedef struct search {
    const zn_chip *chip;
    int major, minor; /* of the first that was too old; 0 if there was none */
} search;

/* One that cannot be asked is given the benefit of the doubt. */
static bool knows_chip(void *library, void *context) {
    search *s = context;
    struct {
        ZN_NVRTC_FUNCTIONS(ZN_OWN_MEMBER)
    } nvrtc;
#define SYMBOL(name, parameters) {#name, offsetof(__typeof__(nvrtc), name)},
    const zn_symbol symbols[] = {ZN_NVRTC_FUNCTIONS(SYMBOL){NULL, 0}};
    int count = 0, known[MAX_ARCHITECTURES];
    if (zn_bind_symbols(library, symbols, &nvrtc) || nvrtc.nvrtcGetNumSupportedArchs(&count) != 0 ||
        count > MAX_ARCHITECTURES || nvrtc.nvrtcGetSupportedArchs(known) != 0)
        return true;
    long wanted = strtol(s->chip->name + strlen("sm_"), NULL, 10);
    for (int i = 0; i < count; i++)
        if (known[i] == wanted) return true;
    if (!s->major) nvrtc.nvrtcVersion(&s->major, &s->minor);
    return false;
}

/* A driver runs no code from a later major version of NVRTC. */
static const char *pip_package(const zn_runtime *r) {
    return r->version / 1000 == 12 ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc";
}

static zn_status too_old(const zn_runtime *r, const search *s, zn_error *err) {
    return zn_fail(err, ZN_NOT_FOUND,
                   "NVRTC %d.%d cannot compile for this GPU (%s); `pip install --upgrade %s` gets "
                   "a newer one, as does a newer CUDA toolkit, or set cuda.nvrtc to the file",
                   s->major, s->minor, s->chip->name, pip_package(r));
}

void *zn_find_nvrtc(const zn_runtime *r, const zn_chip *chip, zn_error *err) {
    search s = {.chip = chip};
    int newest = r->version / 1000;
    for (int major = newest; major >= ZN_OLDEST_CUDA; major--) {
        char name[32];
        snprintf(name, sizeof name, "libnvrtc.so.%d", major);
        void *library = zn_find_library(name, places, knows_chip, &s);
        if (library) return library;
    }
    if (s.major)
        too_old(r, &s, err);
    else
        zn_error_set(err,
                     "NVIDIA's kernel compiler (libnvrtc.so.%d) is missing; `pip install %s` is "
                     "enough, or install the CUDA %d toolkit, or set cuda.nvrtc to the file",
                     newest, pip_package(r), newest);
    return NULL;
}

zn_status zn_check_nvrtc(void *library, const zn_runtime *r, const zn_chip *chip, zn_error *err) {
    search s = {.chip = chip};
    return knows_chip(library, &s) ? ZN_OK : too_old(r, &s, err);
}
