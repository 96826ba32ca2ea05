/* generation.c: turns generation_config.json into a GGUF file's default sampling, and refuses the
 * ways of decoding that zinc does not have. */
#include "convert/generation.h"

#include <math.h>

#include "convert/fields.h"
#include "zinc_error.h"
#include "zinc_settings.h"

#define FILE_NAME "generation_config.json"

static const zn_field fields[] = {
    {"do_sample", ZN_FIELD_SWITCH | ZN_FIELD_NULL},
    {"temperature", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"top_k", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"top_p", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"min_p", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"repetition_penalty", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"presence_penalty", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"frequency_penalty", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"eos_token_id", ZN_FIELD_NUMBER | ZN_FIELD_LIST | ZN_FIELD_NULL},
    {"bos_token_id", ZN_FIELD_NUMBER | ZN_FIELD_LIST | ZN_FIELD_NULL},
    {"suppress_tokens", ZN_FIELD_LIST | ZN_FIELD_NULL},
    {0},
};

static const struct {
    const char *name, *key;
    zn_setting setting;
} samplers[] = {
    {"temperature", "general.sampling.temp", ZN_SET_TEMPERATURE},
    {"top_k", "general.sampling.top_k", ZN_SET_TOP_K},
    {"top_p", "general.sampling.top_p", ZN_SET_TOP_P},
    {"min_p", "general.sampling.min_p", ZN_SET_MIN_P},
    {"repetition_penalty", "general.sampling.penalty_repeat", ZN_SET_REPEAT_PENALTY},
    {"presence_penalty", "general.sampling.penalty_presence", ZN_SET_PRESENCE_PENALTY},
    {"frequency_penalty", "general.sampling.penalty_frequency", ZN_SET_FREQUENCY_PENALTY},
};

/* Each of these changes which tokens come, unless it is null, an empty list or its neutral value.
 */
static const struct {
    const char *name;
    double neutral;
} unsupported[] = {
    {"bad_words_ids", NAN},
    {"begin_suppress_tokens", NAN},
    {"encoder_no_repeat_ngram_size", 0},
    {"encoder_repetition_penalty", 1},
    {"epsilon_cutoff", 0},
    {"eta_cutoff", 0},
    {"exponential_decay_length_penalty", NAN},
    {"force_words_ids", NAN},
    {"forced_bos_token_id", NAN},
    {"forced_eos_token_id", NAN},
    {"guidance_scale", 1},
    {"min_length", 0},
    {"min_new_tokens", 0},
    {"no_repeat_ngram_size", 0},
    {"num_beams", 1},
    {"penalty_alpha", 0},
    {"sequence_bias", NAN},
    {"stop_strings", NAN},
    {"top_h", NAN},
    {"typical_p", 1},
    {"watermarking_config", NAN},
};

static zn_status check_supported(const json_t *generation, const char *file, zn_error *err) {
    for (size_t i = 0; i < ZN_COUNT(unsupported); i++) {
        const json_t *value = zn_json_member(generation, unsupported[i].name);
        bool is_neutral = json_is_number(value)
                              ? json_number_value(value) == unsupported[i].neutral
                              : !value || (json_is_array(value) && json_array_size(value) == 0);
        if (!is_neutral)
            return zn_fail(
                err, ZN_UNSUPPORTED,
                "'%s' in %s is not supported; to do without it, remove it from a copy of "
                "the model's folder and convert that",
                unsupported[i].name, file);
    }
    return ZN_OK;
}

/* vLLM writes -1 for a top_k that is off. */
static double sampler_value(const json_t *generation, size_t i) {
    double value = zn_json_number(generation, samplers[i].name, NAN);
    if (samplers[i].setting == ZN_SET_TOP_K && value == -1) return 0;
    bool is_greedy = json_is_false(json_object_get(generation, "do_sample"));
    return samplers[i].setting == ZN_SET_TEMPERATURE && is_greedy ? 0 : value;
}

static zn_status check_ranges(const json_t *generation, const char *file, zn_error *err) {
    for (size_t i = 0; i < ZN_COUNT(samplers); i++) {
        const zn_setting_info *info = zn_setting_describe(samplers[i].setting);
        double value = sampler_value(generation, i);
        bool is_whole = info->type == ZN_SETTING_INTEGER;
        if (value < info->min || value > info->max || (is_whole && value > floor(value)))
            return zn_fail(err, ZN_BAD_FILE,
                           "'%s' in %s must be a %snumber from %.10g to %.10g; correct it",
                           samplers[i].name, file, is_whole ? "whole " : "", info->min, info->max);
    }
    return ZN_OK;
}

zn_status zn_generation_read(const char *folder, const json_t *config, json_t **out,
                             zn_error *err) {
    zn_status st = zn_convert_read_json(folder, FILE_NAME, out, err);
    const char *file = st == ZN_NOT_FOUND ? "config.json" : FILE_NAME;
    if (st == ZN_NOT_FOUND) {
        *out = json_incref((json_t *)config);
        st = ZN_OK;
    }
    if (st == ZN_OK) st = zn_fields_check(*out, fields, file, err);
    if (st == ZN_OK) st = check_supported(*out, file, err);
    return st == ZN_OK ? check_ranges(*out, file, err) : st;
}

static zn_status put_suppressed(const json_t *list, uint32_t vocab_size, zn_gguf_writer *writer,
                                zn_error *err) {
    zn_buffer ids = {0};
    zn_status st = ZN_OK;
    for (size_t i = 0; st == ZN_OK && i < json_array_size(list); i++) {
        uint64_t id = 0;
        if (!zn_json_count(json_array_get(list, i), vocab_size - 1, &id))
            st = zn_fail(err, ZN_BAD_FILE,
                         "'suppress_tokens' must list token ids below %u; correct it", vocab_size);
        zn_buffer_append(&ids, &(int32_t){(int32_t)id}, sizeof(int32_t));
    }
    if (ids.failed) st = zn_out_of_memory(err);
    if (st == ZN_OK && ids.size > 0)
        zn_gguf_put_array(writer, "tokenizer.ggml.suppress_tokens", ZN_GGUF_I32, ids.data,
                          json_array_size(list));
    zn_buffer_free(&ids);
    return st;
}

zn_status zn_generation_put(const json_t *generation, uint32_t vocab_size, zn_gguf_writer *writer,
                            zn_error *err) {
    for (size_t i = 0; i < ZN_COUNT(samplers); i++) {
        double value = sampler_value(generation, i);
        if (isnan(value)) continue;
        if (samplers[i].setting == ZN_SET_TOP_K)
            zn_gguf_put_u32(writer, samplers[i].key, (uint32_t)value);
        else
            zn_gguf_put_f32(writer, samplers[i].key, (float)value);
    }
    return put_suppressed(json_object_get(generation, "suppress_tokens"), vocab_size, writer, err);
}
