/* Jinja's attributes, items and slices. a.b prefers a method and a['b'] an item, but each falls
 * back on the other. */
#include "text/jinja/builtins.h"

static jj_value missing(zn_str name) {
    return (jj_value){.kind = JJ_UNDEFINED, .missing = name};
}

static jj_value loop_attribute(const jj_loop *loop, zn_str name) {
    size_t index = loop->index, count = loop->list.count;
    if (zn_str_is(name, "index0")) return jj_int((int64_t)index);
    if (zn_str_is(name, "index")) return jj_int((int64_t)index + 1);
    if (zn_str_is(name, "first")) return jj_bool(index == 0);
    if (zn_str_is(name, "last")) return jj_bool(index + 1 == count);
    if (zn_str_is(name, "length")) return jj_int((int64_t)count);
    if (zn_str_is(name, "revindex")) return jj_int((int64_t)(count - index));
    if (zn_str_is(name, "revindex0")) return jj_int((int64_t)(count - index) - 1);
    if (zn_str_is(name, "previtem") && index > 0) return loop->list.items[index - 1];
    if (zn_str_is(name, "nextitem") && index + 1 < count) return loop->list.items[index + 1];
    return missing(name);
}

static jj_value bind_method(jj_context *cx, jj_value object, jj_function method) {
    jj_value *self = jj_alloc(cx, sizeof *self);
    if (!self) return jj_undefined();
    *self = object;
    return (jj_value){.kind = JJ_FUNCTION, .function = {method, self}};
}

jj_value jj_attribute(jj_context *cx, jj_value object, zn_str name) {
    if (object.kind == JJ_UNDEFINED) return jj_cannot(cx, "look inside", object);
    if (object.kind == JJ_LOOP) return loop_attribute(object.loop, name);
    jj_function method = jj_find_method(object, name);
    if (method) return bind_method(cx, object, method);
    if (object.kind != JJ_DICT && object.kind != JJ_NAMESPACE) return missing(name);
    const jj_value *found = jj_pairs_find(cx, object.pairs, jj_str(jj_trusted(name)));
    return found ? *found : missing(name);
}

/* Returns the offset that lies `count` characters past `at`. */
static size_t skip_chars(jj_string string, size_t at, int64_t count) {
    for (; count > 0; count--) at += jj_char_at(string, at, NULL).size;
    return at;
}

static int64_t length_of(jj_context *cx, jj_value sequence) {
    return (int64_t)(jj_is_list(sequence) ? sequence.list.count
                                          : jj_char_count(cx, sequence.string));
}

jj_value jj_item(jj_context *cx, jj_value object, jj_value key) {
    if (object.kind == JJ_UNDEFINED) return jj_cannot(cx, "look inside", object);
    const jj_value *found = object.kind == JJ_DICT ? jj_pairs_find(cx, object.pairs, key) : NULL;
    if (found) return *found;
    if (key.kind == JJ_STRING) return jj_attribute(cx, object, jj_bytes(key.string));
    if (!jj_is_integer(key) || (!jj_is_list(object) && object.kind != JJ_STRING))
        return jj_undefined();
    int64_t length = length_of(cx, object);
    int64_t index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length) return jj_undefined();
    if (jj_is_list(object)) return object.list.items[index];
    return jj_str(jj_char_at(object.string, skip_chars(object.string, 0, index), NULL));
}

/* Going backwards, a bound runs from length - 1 down to -1. */
static int64_t slice_bound(jj_value bound, int64_t length, bool backwards, bool is_start) {
    int64_t low = backwards ? -1 : 0, high = backwards ? length - 1 : length;
    if (bound.kind == JJ_NONE) return is_start == backwards ? high : low;
    int64_t index = bound.integer < 0 ? bound.integer + length : bound.integer;
    if (index < low) return low;
    return index > high ? high : index;
}

static jj_value contiguous(jj_value object, int64_t first, int64_t count) {
    if (object.kind == JJ_STRING) {
        size_t start = skip_chars(object.string, 0, first);
        return jj_str(jj_substring(object.string, start, skip_chars(object.string, start, count)));
    }
    if (count == 0) return jj_sequence(object.kind, (jj_list){0});
    return jj_sequence(object.kind, (jj_list){object.list.items + first, count, count});
}

jj_value jj_slice(jj_context *cx, jj_value object, jj_value start, jj_value stop, jj_value step) {
    if (!jj_is_list(object) && object.kind != JJ_STRING) return jj_cannot(cx, "slice", object);
    const jj_value bounds[] = {start, stop, step};
    for (size_t i = 0; i < ZN_COUNT(bounds); i++)
        if (bounds[i].kind != JJ_NONE && !jj_is_integer(bounds[i]))
            return jj_cannot(cx, "slice by", bounds[i]);
    int64_t stride = step.kind == JJ_NONE ? 1 : step.integer;
    if (stride == 0) return jj_fail(cx, "the step of a slice is 0");
    int64_t length = length_of(cx, object);
    if (stride > length) stride = length + 1; /* so that stepping cannot overflow */
    int64_t at = slice_bound(start, length, stride < 0, true);
    int64_t end = slice_bound(stop, length, stride < 0, false);
    if (stride == 1) return contiguous(object, at, end > at ? end - at : 0);
    jj_list all = jj_iterate(cx, object), picked = {0};
    for (; jj_ok(cx) && (stride > 0 ? at < end : at > end); at += stride)
        jj_push(cx, &picked, all.items[at]);
    if (jj_is_list(object)) return jj_sequence(object.kind, picked);
    return jj_join(cx, picked, jj_trusted(zn_str_of("")));
}
