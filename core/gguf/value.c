/* value.c: reads the values of GGUF metadata keys. Like the rest of zinc, it assumes a
 * little-endian machine. */
#include "gguf/part.h"

static const struct {
    const char *name;
    uint8_t size;
    bool is_signed;
} value_types[] = {
    [ZN_GGUF_U8] = {"u8", 1, false},         [ZN_GGUF_I8] = {"i8", 1, true},
    [ZN_GGUF_U16] = {"u16", 2, false},       [ZN_GGUF_I16] = {"i16", 2, true},
    [ZN_GGUF_U32] = {"u32", 4, false},       [ZN_GGUF_I32] = {"i32", 4, true},
    [ZN_GGUF_F32] = {"f32", 4, true},        [ZN_GGUF_BOOL] = {"bool", 1, false},
    [ZN_GGUF_STRING] = {"string", 8, false}, [ZN_GGUF_ARRAY] = {"array", 12, false},
    [ZN_GGUF_U64] = {"u64", 8, false},       [ZN_GGUF_I64] = {"i64", 8, true},
    [ZN_GGUF_F64] = {"f64", 8, true},
};

const char *zn_gguf_type_name(zn_gguf_type type) {
    return value_types[type].name;
}

size_t zn_gguf_type_size(zn_gguf_type type) {
    return value_types[type].size;
}

static uint64_t bits_at(const zn_gguf_key *key, uint64_t index) {
    size_t size = value_types[key->type].size;
    uint64_t bits = 0;
    memcpy(&bits, key->data + index * size, size);
    return bits;
}

bool zn_gguf_int_at(const zn_gguf_key *key, uint64_t index, int64_t *out) {
    if (index >= key->count || key->type == ZN_GGUF_STRING || key->type == ZN_GGUF_F32 ||
        key->type == ZN_GGUF_F64)
        return false;
    uint64_t bits = bits_at(key, index);
    if (value_types[key->type].is_signed) {
        uint64_t sign = UINT64_C(1) << (8 * value_types[key->type].size - 1);
        bits = (bits ^ sign) - sign;
    } else if (bits > INT64_MAX) {
        return false;
    }
    *out = (int64_t)bits;
    return true;
}

bool zn_gguf_real_at(const zn_gguf_key *key, uint64_t index, double *out) {
    if (index >= key->count || key->type == ZN_GGUF_STRING) return false;
    int64_t integer;
    if (key->type == ZN_GGUF_F32) {
        float single;
        memcpy(&single, key->data + index * sizeof single, sizeof single);
        *out = single;
    } else if (key->type == ZN_GGUF_F64) {
        memcpy(out, key->data + index * sizeof *out, sizeof *out);
    } else if (zn_gguf_int_at(key, index, &integer)) {
        *out = (double)integer;
    } else {
        *out = (double)bits_at(key, index);
    }
    return true;
}

zn_str zn_gguf_next_string(const uint8_t **cursor) {
    uint64_t size;
    memcpy(&size, *cursor, sizeof size);
    zn_str text = {(const char *)*cursor + sizeof size, size};
    *cursor += sizeof size + size;
    return text;
}

static zn_status absent(const char *name, zn_gguf_need need, zn_error *err) {
    if (need == ZN_GGUF_OPTIONAL) return ZN_OK;
    return zn_fail(err, ZN_BAD_FILE, "key '%s' is missing; use another conversion of this model",
                   name);
}

static zn_status mistyped(const zn_gguf_key *key, const char *wanted, zn_error *err) {
    return zn_fail(err, ZN_BAD_FILE,
                   "key '%s' (%s%s) is not %s; use another conversion of this model", key->name,
                   zn_gguf_type_name(key->type), key->is_array ? " array" : "", wanted);
}

zn_status zn_gguf_get_u32(const zn_gguf *file, const char *name, zn_gguf_need need, uint32_t *out,
                          zn_error *err) {
    const zn_gguf_key *key = zn_gguf_find_key(file, name);
    if (!key) return absent(name, need, err);
    int64_t value;
    if (key->is_array || !zn_gguf_int_at(key, 0, &value) || value < 0 || value > UINT32_MAX)
        return mistyped(key, "an integer from 0 to 4294967295", err);
    *out = (uint32_t)value;
    return ZN_OK;
}

zn_status zn_gguf_get_f32(const zn_gguf *file, const char *name, zn_gguf_need need, float *out,
                          zn_error *err) {
    const zn_gguf_key *key = zn_gguf_find_key(file, name);
    if (!key) return absent(name, need, err);
    double value;
    if (key->is_array || !zn_gguf_real_at(key, 0, &value)) return mistyped(key, "a number", err);
    *out = (float)value;
    return ZN_OK;
}

zn_status zn_gguf_get_bool(const zn_gguf *file, const char *name, zn_gguf_need need, bool *out,
                           zn_error *err) {
    const zn_gguf_key *key = zn_gguf_find_key(file, name);
    if (!key) return absent(name, need, err);
    int64_t value;
    if (key->is_array || !zn_gguf_int_at(key, 0, &value))
        return mistyped(key, "true or false", err);
    *out = value != 0;
    return ZN_OK;
}

zn_status zn_gguf_get_string(const zn_gguf *file, const char *name, zn_gguf_need need, zn_str *out,
                             zn_error *err) {
    const zn_gguf_key *key = zn_gguf_find_key(file, name);
    if (!key) return absent(name, need, err);
    if (key->is_array || key->type != ZN_GGUF_STRING) return mistyped(key, "a string", err);
    const uint8_t *cursor = key->data;
    *out = zn_gguf_next_string(&cursor);
    return ZN_OK;
}
