/* upload.h: brings weights to the device through pinned memory, and repacks them there: most of
 * them once, and the streamed ones before each run that reads them. */
#ifndef ZN_GPU_UPLOAD_H
#define ZN_GPU_UPLOAD_H

#include "program.h"

/* Returns the device memory that chunks of the streamed weights, or of the others, pass through. */
uint64_t zn_gpu_staging_bytes(const zn_program *program, bool streamed);
/* Allocates the weights, and fills all but the streamed ones by way of the start of scratch.
 * Returns when that is done. */
zn_status zn_gpu_upload_weights(zn_program *program, zn_error *err);
/* Has threads copy the segment's streamed weights to pinned memory, and queues them. Returns once
 * it has read them all. */
zn_status zn_gpu_stream_weights(zn_program *program, const zn_gpu_segment *segment, zn_error *err);
/* Returns a launch that repacks such rows, but for its tiles and its arguments. repack.cu says what
 * the constants mean. */
zn_gpu_launch zn_gpu_repack_launch(const zn_value_desc *v, bool cached, bool glu);
/* Returns a launch that restores such interleaved rows, as every `spacing`th row of its result, but
 * for its addresses. */
zn_gpu_launch zn_gpu_deinterleave_launch(const zn_value_desc *v, zn_interleaving layout,
                                         uint32_t rows, uint32_t spacing);

#endif
