/* writer.h: writes a GGUF version 3 file without holding its tensors in memory.
 * Add keys and tensor records, begin, write every tensor's bytes in the same order, then finish.
 * Threads: one at a time. */
#ifndef ZN_GGUF_WRITER_H
#define ZN_GGUF_WRITER_H

#include "gguf/gguf.h"
#include "zinc_file.h"

/* Start from {0} and end with zn_gguf_writer_free. The fields are private. */
typedef struct zn_gguf_writer {
    zn_buffer keys, records, tensor_sizes;
    uint64_t n_keys, n_tensors, data_bytes;
    uint64_t current, current_written;
    zn_atomic_file file;
} zn_gguf_writer;

/* These copy their arguments. Running out of memory is reported by zn_gguf_writer_begin. */
void zn_gguf_put_u32(zn_gguf_writer *writer, const char *name, uint32_t value);
void zn_gguf_put_f32(zn_gguf_writer *writer, const char *name, float value);
void zn_gguf_put_bool(zn_gguf_writer *writer, const char *name, bool value);
void zn_gguf_put_string(zn_gguf_writer *writer, const char *name, zn_str value);
/* `values` are zn_str for ZN_GGUF_STRING, and otherwise the C type of that name. */
void zn_gguf_put_array(zn_gguf_writer *writer, const char *name, zn_gguf_type type,
                       const void *values, size_t count);
/* The name has at most 63 bytes, no dimension is 0, and dims[0] is a whole number of blocks. */
void zn_gguf_put_tensor(zn_gguf_writer *writer, const char *name, uint32_t type,
                        const uint64_t *dims, uint32_t rank);

zn_status zn_gguf_writer_begin(zn_gguf_writer *writer, const char *path, zn_error *err);
/* Writes the next bytes of the current tensor. One call must not span two tensors. */
zn_status zn_gguf_writer_write(zn_gguf_writer *writer, const void *data, size_t size,
                               zn_error *err);
/* Completes the file, which only then appears under its name. */
zn_status zn_gguf_writer_finish(zn_gguf_writer *writer, zn_error *err);
/* Removes an unfinished file. */
void zn_gguf_writer_free(zn_gguf_writer *writer);

#endif
