/* rope.c: reads RoPE's base and its linear, YaRN or Llama 3 scaling, from the older rope_scaling
 * and the newer rope_parameters. */
#include "convert/rope.h"

#include <math.h>

#include "convert/fields.h"
#include "zinc_error.h"

static const char *const names[] = {[ZN_SOURCE_ROPE_PLAIN] = "default",
                                    [ZN_SOURCE_ROPE_LINEAR] = "linear",
                                    [ZN_SOURCE_ROPE_YARN] = "yarn",
                                    [ZN_SOURCE_ROPE_LLAMA3] = "llama3"};

static const zn_field fields[] = {
    {"rope_type", ZN_FIELD_TEXT},
    {"type", ZN_FIELD_TEXT},
    {"rope_theta", ZN_FIELD_NUMBER},
    {"partial_rotary_factor", ZN_FIELD_NUMBER},
    {"factor", ZN_FIELD_NUMBER},
    {"original_max_position_embeddings", ZN_FIELD_NUMBER},
    {"attention_factor", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"attn_factor", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"beta_fast", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"beta_slow", ZN_FIELD_NUMBER | ZN_FIELD_NULL},
    {"truncate", ZN_FIELD_SWITCH},
    {"finetuned", ZN_FIELD_SWITCH},
    {"low_freq_factor", ZN_FIELD_NUMBER},
    {"high_freq_factor", ZN_FIELD_NUMBER},
    {"mrope_section", ZN_FIELD_LIST},
    {"mrope_interleaved", ZN_FIELD_SWITCH},
    {0},
};

const char *zn_source_rope_name(zn_source_rope kind) {
    return names[kind];
}

static zn_status read_kind(const json_t *rope, zn_source_rope *out, zn_error *err) {
    const char *key,
        *name = zn_json_text(rope, zn_json_member(rope, "rope_type") ? "rope_type" : "type");
    size_t kind = 0;
    while (*name && kind < ZN_COUNT(names) && strcmp(name, names[kind]) != 0) kind++;
    if (kind == ZN_COUNT(names)) return zn_config_unsupported(err, "rope scaling", name);
    *out = (zn_source_rope)kind;
    zn_status st = zn_fields_check(rope, fields, "config.json", err);
    json_t *value;
    json_object_foreach((json_t *)rope, key, value) {
        if (st == ZN_OK && !json_is_null(value) && !zn_field_named(fields, key))
            st = zn_config_unsupported(err, "the rope's option", key);
    }
    if (st == ZN_OK && kind == ZN_SOURCE_ROPE_PLAIN && zn_json_number(rope, "factor", 1) != 1)
        return zn_fail(err, ZN_BAD_FILE,
                       "the rope in config.json has a 'factor' but no kind of scaling; set its "
                       "'rope_type' to yarn or linear");
    return st;
}

static double base_of(const json_t *json, const json_t *rope) {
    return zn_json_number(rope, "rope_theta", zn_json_number(json, "rope_theta", 1e4));
}

static double share_of(const json_t *json, const json_t *rope, const zn_source_config *c) {
    const char *key = "partial_rotary_factor";
    return zn_json_number(rope, key, zn_json_number(json, key, c->architecture->hybrid ? 0.25 : 1));
}

/* Transformers lets rope_scaling replace all of rope_parameters. Where that would lose a value of
 * theirs, nobody can tell which was meant. */
static zn_status choose(const json_t *json, zn_source_config *c, const json_t **out,
                        zn_error *err) {
    const json_t *scaling = zn_json_member(json, "rope_scaling");
    const json_t *parameters = *out = zn_json_member(json, "rope_parameters");
    zn_status st = read_kind(parameters, &c->rope, err);
    if (st != ZN_OK || json_object_size(scaling) == 0) return st;
    *out = scaling;
    st = read_kind(scaling, &(zn_source_rope){0}, err);
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)parameters, key, value) {
        bool is_kept = c->rope == ZN_SOURCE_ROPE_PLAIN || json_is_null(value) ||
                       json_equal(value, json_object_get(scaling, key));
        if (strcmp(key, "rope_theta") == 0)
            is_kept = base_of(json, scaling) == json_number_value(value);
        if (strcmp(key, "partial_rotary_factor") == 0)
            is_kept = share_of(json, scaling, c) == json_number_value(value);
        if (st == ZN_OK && !is_kept)
            st = zn_fail(err, ZN_BAD_FILE,
                         "'rope_scaling' in config.json would replace 'rope_parameters', and lose "
                         "its '%s'; put all the values in 'rope_parameters'",
                         key);
    }
    return st == ZN_OK ? read_kind(scaling, &c->rope, err) : st;
}

static zn_status read_rotated(double share, zn_source_config *c, zn_error *err) {
    const char *key = "partial_rotary_factor";
    if (share != 1 && !c->architecture->hybrid)
        return zn_config_unsupported(err, "the option", key);
    c->rotated = share > 0 && share <= 1 ? (uint32_t)(share * c->head_dim) : 0;
    return c->rotated > 0 && c->rotated % 2 == 0 ? ZN_OK : zn_config_invalid(err, key);
}

/* In M-RoPE, text gives every section the same position, but a pair outside all three sections
 * would not turn. */
static zn_status read_sections(const json_t *rope, zn_source_config *c, zn_error *err) {
    const json_t *given = zn_json_member(rope, "mrope_section");
    for (uint32_t i = 0; i < 3; i++) {
        uint64_t pairs = (c->rotated / 2 + 2 - i) / 3;
        if (given && !zn_json_count(json_array_get(given, i), INT32_MAX, &pairs))
            return zn_config_invalid(err, "mrope_section");
        c->delta.rope_sections[i] = (int32_t)pairs;
    }
    return ZN_OK;
}

static zn_status read_yarn(const json_t *rope, zn_source_config *c, zn_error *err) {
    if (zn_json_number(rope, "beta_fast", 32) != 32 || zn_json_number(rope, "beta_slow", 1) != 1 ||
        json_is_false(json_object_get(rope, "truncate")))
        return zn_config_unsupported(err, "a non-standard ramp in rope scaling", "yarn");
    /* Whoever loads the GGUF file applies YaRN's standard magnitude by itself. attn_factor is the
     * YaRN paper's name for a factor on that, which DeepSeek's models use. */
    double standard = 1 + 0.1 * log(c->rope_factor);
    double scaled = standard * zn_json_number(rope, "attn_factor", 1);
    c->rope_magnitude = zn_json_number(rope, "attention_factor", scaled) / standard;
    return ZN_OK;
}

static zn_status read_llama3(const json_t *rope, zn_source_config *c, zn_error *err) {
    if (!c->architecture->adjacent_pairs)
        return zn_config_unsupported(err, "outside Llama, rope scaling", "llama3");
    c->rope_low = zn_json_number(rope, "low_freq_factor", 1);
    c->rope_high = zn_json_number(rope, "high_freq_factor", 4);
    return c->rope_high > c->rope_low ? ZN_OK : zn_config_invalid(err, "high_freq_factor");
}

static zn_status read_scaling(const json_t *json, const json_t *rope, zn_source_config *c,
                              zn_error *err) {
    const char *original = "original_max_position_embeddings";
    c->rope_factor = zn_json_number(rope, "factor", 0);
    if (c->rope_factor < 1) return zn_config_invalid(err, "factor");
    /* Transformers prefers a length that stands outside the rope's object. */
    zn_status st = zn_config_size(zn_json_member(json, original) ? json : rope, original,
                                  c->context, &c->rope_context, err);
    if (st == ZN_OK && c->rope == ZN_SOURCE_ROPE_YARN) st = read_yarn(rope, c, err);
    if (st == ZN_OK && c->rope == ZN_SOURCE_ROPE_LLAMA3) st = read_llama3(rope, c, err);
    return st;
}

zn_status zn_source_rope_read(const json_t *json, zn_source_config *c, zn_error *err) {
    const json_t *rope;
    zn_status st = choose(json, c, &rope, err);
    c->rope_base = base_of(json, rope);
    c->rope_magnitude = 1;
    if (st == ZN_OK) st = read_rotated(share_of(json, rope, c), c, err);
    if (st == ZN_OK && c->architecture->hybrid) st = read_sections(rope, c, err);
    if (st == ZN_OK && c->rope != ZN_SOURCE_ROPE_PLAIN) st = read_scaling(json, rope, c, err);
    return st;
}

float zn_llama3_rope_divisor(const zn_source_config *c, uint32_t pair) {
    double turns = c->rope_context * pow(c->rope_base, -2.0 * pair / c->head_dim) / (2 * M_PI);
    double kept = fmin(fmax((turns - c->rope_low) / (c->rope_high - c->rope_low), 0), 1);
    return (float)(1 / (kept + (1 - kept) / c->rope_factor));
}
