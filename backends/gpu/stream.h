/* stream.h: streams a segment's offloaded matrices straight from the CPU's copy. Where that cannot
 * be done, upload.h's threads stream them. */
#ifndef ZN_GPU_STREAM_H
#define ZN_GPU_STREAM_H

#include "plan.h"

/* Returns the device memory that the chunks pass through; 0 if no segment can stream so. */
uint64_t zn_gpu_direct_staging_bytes(const zn_program *program);
/* This must follow the clearing of scratch. */
zn_status zn_gpu_stream_start(zn_program *program, zn_error *err);
/* The first call for a segment pins its matrices if it can, and sets its `is_pinned`. */
void zn_gpu_pin_segment(zn_program *program, zn_gpu_segment *segment);
/* Queues the plan of a segment that streams, within a submission, and its matrices if they are
 * pinned. */
zn_status zn_gpu_run_streaming(zn_program *program, const zn_gpu_segment *segment,
                               const zn_gpu_plan *plan, zn_error *err);
/* The device's main queue must be idle or lost. */
void zn_gpu_stream_destroy(zn_program *program);

#endif
