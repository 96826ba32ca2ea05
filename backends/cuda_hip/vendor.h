/* vendor.h: what the CUDA and the HIP module do differently. cuda.c and hip.c each define
 * zn_vendor, and a module is linked with one of them. Threads: any. */
#ifndef ZN_VENDOR_H
#define ZN_VENDOR_H

#include "runtime.h"
#include "zinc_gpu.h"

typedef struct zn_chip {
    int device;
    char name[64];      /* as the compiler knows it: sm_89, gfx1100 */
    char driver[64];    /* with its version */
    int amd_generation; /* 0 on NVIDIA's */
    bool integrated, supported, tested;
    zn_gpu_target target;
} zn_chip;

struct zn_gpu_context {
    const zn_host *host;
    zn_runtime runtime;
    zn_rtc rtc;
    zn_chip chip;
    void *context, *streams[1 + ZN_GPU_SIDE_QUEUES];
    void *stream; /* the one that work now goes to */
};

enum { ZN_MAX_COMPILER_OPTIONS = 8 };

/* The functions that return an int give the runtime's status. */
typedef struct zn_vendor_table {
    const char *module, *title;          /* "cuda", "CUDA" */
    const char *compiler, *compiler_key; /* "NVRTC", and the setting that names its file */
    const char *toolkit, *monitor;       /* what to install, and what shows the card */
    const char *needs, *has_run;         /* the chips that are supported, and tested */
    const char *target_option;           /* the compiler's, to which the chip's name is added */
    const char *registers_label, *spills_label; /* what precedes those figures in its log */
    unsigned mapped_flags; /* for host memory that a running kernel and the host both see */

    zn_status (*open_runtime)(zn_runtime *, zn_error *);
    const char *(*explain)(const zn_runtime *, int status);
    /* Fills in the rest of a chip that has its device. The tuning is left at its defaults. */
    int (*describe)(const zn_runtime *, zn_chip *);
    /* Holds the target to what a lesser chip has, or to that much shared memory. May be NULL. */
    void (*restrain)(zn_gpu_target *, bool portable, uint32_t shared_bytes);

    /* Returns the compiler's library that suits the runtime and the chip, or NULL and why. */
    void *(*find_compiler)(const zn_runtime *, const zn_chip *, zn_error *);
    /* Fails if a compiler that the user named is too old for the chip. May be NULL. */
    zn_status (*check_compiler)(void *library, const zn_runtime *, const zn_chip *, zn_error *);
    /* Returns the name of a missing function, or NULL. */
    const char *(*bind_compiler)(void *library, zn_rtc *);
    /* Returns how many it wrote. */
    int (*compiler_options)(const zn_rtc *, const char **options);

    int (*open_context)(zn_gpu_context *);
    void (*enter)(const zn_gpu_context *); /* makes it this thread's */
    /* These four may be NULL. */
    void (*close_context)(zn_gpu_context *);
    uint64_t (*own_memory)(zn_gpu_context *);
    /* Returns what can be allocated, where that may be more than the runtime calls free; or 0. */
    uint64_t (*available_memory)(const zn_gpu_context *);
    int (*prepare)(const zn_gpu_context *, void *function, const zn_gpu_spec *);

    int (*launch)(const zn_gpu_context *, void *function, const zn_gpu_launch *, void **arguments);
    int (*mark_time)(const zn_gpu_context *, void *event);
    /* These capture and launch CUDA graphs. Without them, a step's kernels are launched one by
     * one. */
    int (*begin_graph)(const zn_gpu_context *);
    int (*end_graph)(const zn_gpu_context *, void **executable);
    int (*launch_graph)(const zn_gpu_context *, void *executable);
    void (*release_graph)(const zn_gpu_context *, void *executable);
} zn_vendor_table;

extern const zn_vendor_table zn_vendor;
extern const zn_gpu_geometry zn_vendor_geometry;

#endif
