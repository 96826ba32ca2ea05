/* writer.c: writes a GGUF file: the metadata and tensor records first, then the tensors as a
 * stream. */
#include "gguf/writer.h"

#include <assert.h>

#include "gguf/part.h"
#include "quant/quant.h"
#include "zinc_error.h"

static const uint8_t zeros[ZN_GGUF_DEFAULT_ALIGNMENT];

static size_t padding_after(uint64_t size) {
    return -size % ZN_GGUF_DEFAULT_ALIGNMENT;
}

static void append_u32(zn_buffer *buffer, uint32_t value) {
    zn_buffer_append(buffer, &value, sizeof value);
}

static void append_u64(zn_buffer *buffer, uint64_t value) {
    zn_buffer_append(buffer, &value, sizeof value);
}

static void append_string(zn_buffer *buffer, zn_str text) {
    append_u64(buffer, text.size);
    zn_buffer_append(buffer, text.data, text.size);
}

static void begin_key(zn_gguf_writer *writer, const char *name, zn_gguf_type type) {
    append_string(&writer->keys, zn_str_of(name));
    append_u32(&writer->keys, type);
    writer->n_keys++;
}

void zn_gguf_put_u32(zn_gguf_writer *writer, const char *name, uint32_t value) {
    begin_key(writer, name, ZN_GGUF_U32);
    append_u32(&writer->keys, value);
}

void zn_gguf_put_f32(zn_gguf_writer *writer, const char *name, float value) {
    begin_key(writer, name, ZN_GGUF_F32);
    zn_buffer_append(&writer->keys, &value, sizeof value);
}

void zn_gguf_put_bool(zn_gguf_writer *writer, const char *name, bool value) {
    begin_key(writer, name, ZN_GGUF_BOOL);
    zn_buffer_putc(&writer->keys, value);
}

void zn_gguf_put_string(zn_gguf_writer *writer, const char *name, zn_str value) {
    begin_key(writer, name, ZN_GGUF_STRING);
    append_string(&writer->keys, value);
}

void zn_gguf_put_array(zn_gguf_writer *writer, const char *name, zn_gguf_type type,
                       const void *values, size_t count) {
    begin_key(writer, name, ZN_GGUF_ARRAY);
    append_u32(&writer->keys, type);
    append_u64(&writer->keys, count);
    if (type == ZN_GGUF_STRING)
        for (size_t i = 0; i < count; i++)
            append_string(&writer->keys, ((const zn_str *)values)[i]);
    else
        zn_buffer_append(&writer->keys, values, count * zn_gguf_type_size(type));
}

void zn_gguf_put_tensor(zn_gguf_writer *writer, const char *name, uint32_t type,
                        const uint64_t *dims, uint32_t rank) {
    assert(strlen(name) < 64 && rank <= ZN_GGUF_MAX_RANK);
    append_string(&writer->records, zn_str_of(name));
    append_u32(&writer->records, rank);
    uint64_t weights = 1;
    for (uint32_t i = 0; i < rank; i++) {
        append_u64(&writer->records, dims[i]);
        weights *= dims[i];
    }
    append_u32(&writer->records, type);
    append_u64(&writer->records, writer->data_bytes);
    uint64_t bytes = zn_type_bytes(type, weights);
    append_u64(&writer->tensor_sizes, bytes);
    writer->data_bytes += bytes + padding_after(bytes);
    writer->n_tensors++;
}

zn_status zn_gguf_writer_begin(zn_gguf_writer *writer, const char *path, zn_error *err) {
    zn_buffer head = {0};
    zn_buffer_puts(&head, "GGUF");
    append_u32(&head, 3);
    append_u64(&head, writer->n_tensors);
    append_u64(&head, writer->n_keys);
    zn_buffer_append(&head, writer->keys.data, writer->keys.size);
    zn_buffer_append(&head, writer->records.data, writer->records.size);
    zn_buffer_append(&head, zeros, padding_after(head.size));
    bool failed =
        head.failed || writer->keys.failed || writer->records.failed || writer->tensor_sizes.failed;
    zn_status st = failed ? zn_out_of_memory(err) : zn_atomic_file_open(path, &writer->file, err);
    if (st == ZN_OK) st = zn_atomic_file_write(&writer->file, head.data, head.size, err);
    zn_buffer_free(&head);
    return st;
}

zn_status zn_gguf_writer_write(zn_gguf_writer *writer, const void *data, size_t size,
                               zn_error *err) {
    assert(writer->current < writer->n_tensors);
    uint64_t total = ((const uint64_t *)writer->tensor_sizes.data)[writer->current];
    assert(size <= total - writer->current_written);
    zn_status st = zn_atomic_file_write(&writer->file, data, size, err);
    writer->current_written += size;
    if (st != ZN_OK || writer->current_written < total) return st;
    writer->current++;
    writer->current_written = 0;
    return zn_atomic_file_write(&writer->file, zeros, padding_after(total), err);
}

zn_status zn_gguf_writer_finish(zn_gguf_writer *writer, zn_error *err) {
    assert(writer->current == writer->n_tensors);
    return zn_atomic_file_commit(&writer->file, err);
}

void zn_gguf_writer_free(zn_gguf_writer *writer) {
    zn_atomic_file_discard(&writer->file);
    zn_buffer_free(&writer->keys);
    zn_buffer_free(&writer->records);
    zn_buffer_free(&writer->tensor_sizes);
}
