/* context.h: an open Vulkan device, and the parts of its driver table.
 * Threads: as zinc_gpu.h says. */
#ifndef ZN_VK_CONTEXT_H
#define ZN_VK_CONTEXT_H

#include "chip.h"
#include "profiles.h"

enum { ZN_VK_MAX_BATCH = 8 };

/* Vulkan guarantees this much room for push constants. */
enum { ZN_VK_PUSH_BYTES = 128 };

/* Kernels are shaped for these properties of the device. */
typedef struct zn_vk_target {
    zn_gpu_target gpu;
    uint32_t subgroup;
    zn_vk_matrix_shape matrix;
    uint32_t lane_parts; /* the matrices' layout, as in kernels/glsl/matmul/pieces.glsl */
    bool integer_dot, lockstep;
} zn_vk_target;

/* A kernel before it is specialised. */
typedef struct zn_vk_shader {
    VkShaderModule module;
    uint64_t digest;
} zn_vk_shader;

struct zn_gpu_kernel {
    VkPipeline pipeline;
};

typedef struct zn_vk_queue {
    VkQueue handle;
    VkCommandPool pool;
    struct zn_vk_queue *copier;     /* NULL, or the queue that takes this one's uploads */
    VkSemaphore timeline;           /* counts finished submissions */
    uint64_t submitted, completed;  /* the second as last seen */
    uint64_t awaited[ZN_VK_QUEUES]; /* 0, or what the next submission waits for on that queue */
    struct zn_vk_transient *transients;
    VkCommandBuffer open;        /* being filled, to follow the batch */
    zn_gpu_address uploaded_end; /* of a copier's last upload */
    VkCommandBuffer batch[ZN_VK_MAX_BATCH];
    uint32_t n_batch;
} zn_vk_queue;

/* Starts zeroed. */
struct zn_gpu_context {
    zn_vk_api api;
    zn_vk_chip chip;
    zn_vk_target target;
    bool logs_statistics; /* it is asked to, and the driver has them */
    bool logs_assembly;
    VkDevice device;

    VkPipelineLayout layout;
    zn_vk_shader shaders[ZN_GPU_KERNEL_COUNT];

    struct zn_vk_extras *extras;

    struct zn_vk_allocation *allocations;
    uint64_t heap_bytes[VK_MAX_MEMORY_HEAPS]; /* that we hold */

    zn_vk_queue queues[ZN_VK_QUEUES];
    zn_vk_queue *queue; /* the one that work now goes to */
    /* Where queued work expires, it is counted in windows of at most one part's budget. */
    uint64_t window_load, window_start; /* the newest one's work, and the submission before it */
};

extern const zn_gpu_geometry zn_vk_geometry;

/* This much shared memory is what common.glsl declares, in blocks of up to 512 threads. */
enum { ZN_VK_REDUCTION_BYTES = 512 };

/* ---- gemm_geometry.c ---- */

uint32_t zn_vk_gemm_shapes(const zn_gpu_target *t, const zn_gpu_gemm_problem *p,
                           zn_gpu_gemm_shape *shapes);

/* ---- fragments.c ---- */

/* Returns whether the layouts of several parts are possible. */
bool zn_vk_may_share_rows(const zn_vk_target *t);
/* Sets the target's lane_parts to the layout that the driver's matrices turn out to have. */
zn_status zn_vk_find_layout(zn_gpu_context *c, const zn_gpu_driver *driver, zn_error *err);

/* ---- arguments.c ---- */

typedef struct zn_vk_push_constants {
    uint32_t bytes;
    uint64_t words[ZN_GPU_MAX_ARGUMENTS];
} zn_vk_push_constants;

/* Also queues a write of the launch's extra arguments to device memory, unless they are there. */
zn_status zn_vk_prepare_arguments(zn_gpu_context *c, const zn_gpu_launch *launch,
                                  zn_vk_push_constants *out, zn_error *err);
void zn_vk_arguments_close(zn_gpu_context *c);

/* ---- memory.c ---- */

typedef struct zn_vk_region {
    VkBuffer buffer;
    VkDeviceSize offset;
} zn_vk_region;

zn_status zn_vk_allocate(zn_gpu_context *c, uint64_t bytes, zn_gpu_address *out, zn_error *err);
void zn_vk_release(zn_gpu_context *c, zn_gpu_address address);
zn_vk_region zn_vk_device_region(const zn_gpu_context *c, zn_gpu_address address);
zn_vk_region zn_vk_host_region(const zn_gpu_context *c, const void *pointer);
void zn_vk_fill_memory_functions(zn_gpu_driver *driver);

/* ---- commands.c ---- */

zn_status zn_vk_commands_open(zn_gpu_context *c, zn_error *err);
/* Submits what is waiting, and returns when the device is idle or lost. */
void zn_vk_finish(zn_gpu_context *c);
void zn_vk_commands_close(zn_gpu_context *c);
zn_status zn_vk_begin_buffer(zn_gpu_context *c, VkCommandPool pool, VkCommandBufferUsageFlags usage,
                             VkCommandBuffer *buffer, zn_error *err);
/* Gives the buffer for commands that run once, after a barrier. */
zn_status zn_vk_next_command(zn_gpu_context *c, VkCommandBuffer *out, zn_error *err);
/* Orders every earlier command of those stages before every later one. */
void zn_vk_barrier(const zn_gpu_context *c, VkCommandBuffer buffer, bool with_transfers);
/* Returns the most operations for one part of a recording. */
uint64_t zn_vk_part_budget(const zn_gpu_context *c);
/* Queues a finished buffer of `load` operations, in a submission after the previous one's if
 * `apart`. It may first wait for earlier work. */
zn_status zn_vk_enqueue(zn_gpu_context *c, VkCommandBuffer buffer, uint64_t load, bool apart,
                        zn_error *err);
void zn_vk_fill_command_functions(zn_gpu_driver *driver);

/* ---- recording.c ---- */

void zn_vk_fill_recording_functions(zn_gpu_driver *driver);

/* ---- shaders.c ---- */

/* Creates the modules. Those that `folder` has, if it is not NULL, replace the embedded ones. */
zn_status zn_vk_shaders_open(zn_gpu_context *c, const char *folder, zn_error *err);
void zn_vk_shaders_close(zn_gpu_context *c);

/* ---- denormals.c ---- */

/* Replaces valid SPIR-V, which the caller owns, with code that keeps f16 subnormals, if the chip
 * can be asked to. */
zn_status zn_vk_preserve_denormals(const zn_vk_chip *chip, uint32_t **words, size_t *bytes,
                                   zn_error *err);

/* ---- pipelines.c ---- */

void zn_vk_fill_pipeline_functions(zn_gpu_driver *driver);

/* ---- statistics.c ---- */

/* Logs what the driver's compiler says of a pipeline. */
void zn_vk_log_statistics(const zn_gpu_context *c, const zn_gpu_spec *spec, VkPipeline pipeline);
/* Logs the pipeline of each launch in a step that is being recorded. */
void zn_vk_log_launches(const zn_gpu_context *c, const zn_gpu_launch *launches, size_t n);

#endif
