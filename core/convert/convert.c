/* convert.c: checks everything that can be checked, then streams the tensors a row at a time. */
#include "zinc_convert.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "convert/plan.h"
#include "convert/tokenizer.h"
#include "quant/quant.h"

enum { ROWS_PER_REPORT = 256 };

typedef struct output_type {
    uint32_t type;
    uint32_t file_type; /* the label in general.file_type */
    float largest;      /* beyond it a weight, or its block's f16 scale, overflows */
} output_type;

static const output_type output_types[] = {
    {ZN_F32, 0, FLT_MAX},         {ZN_F16, 1, 65504.0f},      {ZN_BF16, 32, 0x1.FEp127f},
    {ZN_Q8_0, 7, 127 * 65504.0f}, {ZN_Q4_0, 2, 8 * 65504.0f},
};

typedef struct conversion {
    const zn_convert_options *options;
    const output_type *output;
    json_t *config_json;
    zn_source_config config;
    zn_safetensors files;
    zn_buffer plan;
    zn_gguf_writer writer;
    zn_buffer floats, encoded; /* for one row */
    uint64_t done, total;
} conversion;

static const output_type *find_output_type(uint32_t type) {
    for (size_t i = 0; i < ZN_COUNT(output_types); i++)
        if (output_types[i].type == type) return &output_types[i];
    return NULL;
}

static void put_general(conversion *c, const char *folder) {
    char *resolved = realpath(folder, NULL);
    const char *name = resolved ? strrchr(resolved, '/') + 1 : folder;
    zn_gguf_writer *writer = &c->writer;
    zn_gguf_put_string(writer, "general.architecture",
                       zn_str_of(c->config.architecture->gguf_name));
    zn_gguf_put_string(writer, "general.type", zn_str_of("model"));
    zn_gguf_put_string(writer, "general.name",
                       zn_str_of(c->options->name ? c->options->name : name));
    zn_gguf_put_u32(writer, "general.file_type", c->output->file_type);
    zn_gguf_put_u32(writer, "general.quantization_version", 2);
    free(resolved);
}

static zn_status read_source(conversion *c, const char *folder, zn_error *err) {
    zn_status st = zn_json_load(folder, "config.json", &c->config_json, err);
    if (st == ZN_NOT_FOUND)
        return zn_fail(err, st, "there is no config.json; give a Hugging Face model's folder");
    if (st == ZN_OK) st = zn_source_config_read(c->config_json, &c->config, err);
    if (st != ZN_OK) return st;
    uint32_t source_layers = c->config.layers;
    if (c->options->layers > source_layers)
        return zn_fail(err, ZN_BAD_ARGUMENT, "cannot keep %u layers of a model that has %u",
                       c->options->layers, source_layers);
    if (c->options->layers) c->config.layers = c->options->layers;
    st = zn_safetensors_open(folder, &c->files, err);
    if (st == ZN_OK)
        st = zn_plan_tensors(&c->config, source_layers, c->output->type, &c->files, &c->plan, err);
    if (st != ZN_OK) return st;
    put_general(c, folder);
    zn_source_config_put(&c->config, &c->writer);
    return zn_convert_tokenizer(folder, c->config_json, c->config.vocab_size, &c->writer, err);
}

/* Output 2i + c of a head comes from its input i + c * size / 2. */
static uint64_t source_index(uint64_t index, uint32_t paired_head) {
    if (!paired_head) return index;
    uint64_t within = index % paired_head;
    return index - within + within / 2 + within % 2 * (paired_head / 2);
}

static void read_row(const zn_planned_tensor *tensor, uint64_t row, float *out) {
    const zn_source_tensor *source = &tensor->source;
    if (source->rank == 2) {
        uint64_t first = source_index(row, tensor->paired_head) * source->columns;
        zn_dequantize(source->type, source->data + zn_type_bytes(source->type, first), out,
                      source->columns);
        return;
    }
    for (uint64_t i = 0; i < source->columns; i++) {
        uint64_t offset = zn_type_bytes(source->type, source_index(i, tensor->paired_head));
        zn_dequantize(source->type, source->data + offset, &out[i], 1);
    }
}

static zn_status check_range(const zn_planned_tensor *tensor, const float *row, zn_error *err) {
    float largest = find_output_type(tensor->type)->largest;
    for (uint64_t i = 0; i < tensor->source.columns; i++) {
        if (fabsf(row[i]) <= largest) continue;
        return zn_fail(err, ZN_BAD_FILE, "tensor '%s' holds %g, which %s", tensor->name, row[i],
                       isfinite(row[i]) ? "this type cannot; convert to bf16 or f32"
                                        : "no working model does; download the weights again");
    }
    return ZN_OK;
}

static zn_status report(const conversion *c, zn_error *err) {
    const zn_convert_options *options = c->options;
    if (!options->progress || options->progress(options->user, "converting", c->done, c->total))
        return ZN_OK;
    return zn_fail(err, ZN_CANCELLED, "the conversion was stopped");
}

static zn_status write_tensor(conversion *c, const zn_planned_tensor *tensor, zn_error *err) {
    const zn_source_tensor *source = &tensor->source;
    uint64_t source_row_bytes = zn_type_bytes(source->type, source->columns);
    zn_buffer_truncate(&c->floats, 0);
    zn_buffer_truncate(&c->encoded, 0);
    float *floats = zn_buffer_extend(&c->floats, source->columns * sizeof *floats);
    void *encoded = zn_buffer_extend(&c->encoded, zn_type_bytes(tensor->type, source->columns));
    if (!floats || !encoded) return zn_out_of_memory(err);
    zn_status st = ZN_OK;
    for (uint64_t row = 0; st == ZN_OK && row < source->rows; row++) {
        read_row(tensor, row, floats);
        zn_quantize(tensor->type, floats, encoded, source->columns);
        st = check_range(tensor, floats, err);
        if (st == ZN_OK) st = zn_gguf_writer_write(&c->writer, encoded, c->encoded.size, err);
        c->done += source_row_bytes;
        if (st == ZN_OK && row % ROWS_PER_REPORT == 0) st = report(c, err);
    }
    zn_mapping_evict(source->shard, source->data, source->rows * source_row_bytes);
    return st;
}

static zn_status write_output(conversion *c, const char *path, zn_error *err) {
    const zn_planned_tensor *tensors = (const zn_planned_tensor *)c->plan.data;
    size_t count = c->plan.size / sizeof *tensors;
    uint64_t rope_pairs = c->config.rope == ZN_ROPE_LLAMA3 ? c->config.head_dim / 2 : 0;
    if (rope_pairs) zn_gguf_put_tensor(&c->writer, "rope_freqs.weight", ZN_F32, &rope_pairs, 1);
    for (size_t i = 0; i < count; i++) {
        const zn_source_tensor *source = &tensors[i].source;
        uint64_t dims[] = {source->columns, source->rows};
        zn_gguf_put_tensor(&c->writer, tensors[i].name, tensors[i].type, dims, source->rank);
        c->total += zn_type_bytes(source->type, source->columns * source->rows);
    }
    zn_status st = zn_gguf_writer_begin(&c->writer, path, err);
    for (uint32_t pair = 0; st == ZN_OK && pair < rope_pairs; pair++) {
        float divisor = zn_llama3_rope_divisor(&c->config, pair);
        st = zn_gguf_writer_write(&c->writer, &divisor, sizeof divisor, err);
    }
    for (size_t i = 0; st == ZN_OK && i < count; i++) st = write_tensor(c, &tensors[i], err);
    if (st == ZN_OK) st = report(c, err);
    return st == ZN_OK ? zn_gguf_writer_finish(&c->writer, err) : st;
}

zn_status zn_convert(const char *folder, const char *out_path, const zn_convert_options *options,
                     zn_error *err) {
    uint32_t type;
    conversion c = {.options = options};
    if (zn_type_from_name(options->type, &type)) c.output = find_output_type(type);
    if (!c.output)
        return zn_fail(err, ZN_BAD_ARGUMENT,
                       "cannot convert to '%.40s'; choose f32, f16, bf16, q8_0 or q4_0",
                       options->type);
    zn_status st = read_source(&c, folder, err);
    if (st == ZN_OK) st = write_output(&c, out_path, err);
    if (st != ZN_OK) zn_error_prepend(err, "converting %s", folder);
    json_decref(c.config_json);
    zn_safetensors_close(&c.files);
    zn_gguf_writer_free(&c.writer);
    zn_buffer_free(&c.plan);
    zn_buffer_free(&c.floats);
    zn_buffer_free(&c.encoded);
    return st;
}
