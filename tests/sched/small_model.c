#include "small_model.h"

#include "base/error.h"
#include "gguf/writer.h"
#include "zinc.h"

enum { WIDTH = 32, KV_WIDTH = 16, FFN = 32 };

static const struct {
    const char *name;
    uint64_t dims[2];
} tensors[] = {
    {"token_embd.weight", {WIDTH, SMALL_VOCAB}}, {"output.weight", {WIDTH, SMALL_VOCAB}},
    {"output_norm.weight", {WIDTH, 1}},          {"blk.0.attn_norm.weight", {WIDTH, 1}},
    {"blk.0.attn_q.weight", {WIDTH, WIDTH}},     {"blk.0.attn_k.weight", {WIDTH, KV_WIDTH}},
    {"blk.0.attn_v.weight", {WIDTH, KV_WIDTH}},  {"blk.0.attn_output.weight", {WIDTH, WIDTH}},
    {"blk.0.ffn_norm.weight", {WIDTH, 1}},       {"blk.0.ffn_gate.weight", {WIDTH, FFN}},
    {"blk.0.ffn_up.weight", {WIDTH, FFN}},       {"blk.0.ffn_down.weight", {FFN, WIDTH}},
};

/* Weights this large make attention sharp, so one wrong position changes the answer. */
static zn_status write_tensor(zn_gguf_writer *writer, size_t index, zn_error *err) {
    float weights[WIDTH * SMALL_VOCAB];
    size_t count = tensors[index].dims[0] * tensors[index].dims[1];
    for (size_t i = 0; i < count; i++)
        weights[i] =
            tensors[index].dims[1] == 1 ? 1 : (zn_random(index, i) >> 40) * 0x1p-24f - 0.5f;
    return zn_gguf_writer_write(writer, weights, count * sizeof *weights, err);
}

zn_status write_small_model(const char *path, zn_error *err) {
    zn_gguf_writer writer = {0};
    zn_gguf_put_string(&writer, "general.architecture", zn_str_of("llama"));
    zn_gguf_put_u32(&writer, "llama.block_count", 1);
    zn_gguf_put_u32(&writer, "llama.context_length", 4096);
    zn_gguf_put_u32(&writer, "llama.embedding_length", WIDTH);
    zn_gguf_put_u32(&writer, "llama.feed_forward_length", FFN);
    zn_gguf_put_u32(&writer, "llama.attention.head_count", 2);
    zn_gguf_put_u32(&writer, "llama.attention.head_count_kv", 1);
    zn_gguf_put_f32(&writer, "llama.attention.layer_norm_rms_epsilon", 1e-5f);
    for (size_t i = 0; i < ZN_COUNT(tensors); i++)
        zn_gguf_put_tensor(&writer, tensors[i].name, ZN_F32, tensors[i].dims, 2);
    zn_status st = zn_gguf_writer_begin(&writer, path, err);
    for (size_t i = 0; i < ZN_COUNT(tensors) && st == ZN_OK; i++)
        st = write_tensor(&writer, i, err);
    if (st == ZN_OK) st = zn_gguf_writer_finish(&writer, err);
    zn_gguf_writer_free(&writer);
    return st;
}
