/* Looks up Jinja's builtins by name, and defines its global functions. */
#include "text/jinja/builtins.h"

jj_function jj_find_builtin(const jj_builtin *table, zn_str name) {
    while (table->name && !zn_str_is(name, table->name)) table++;
    return table->call;
}

jj_function jj_find_filter(zn_str name) {
    jj_function filter = jj_find_builtin(jj_scalar_filters, name);
    return filter ? filter : jj_find_builtin(jj_list_filters, name);
}

jj_function jj_find_method(jj_value object, zn_str name) {
    if (object.kind == JJ_STRING) return jj_find_builtin(jj_string_methods, name);
    return object.kind == JJ_DICT ? jj_find_builtin(jj_dict_methods, name) : NULL;
}

jj_value jj_call_builtin(jj_context *cx, jj_function call, const char *kind, zn_str name,
                         jj_value self, const jj_args *args) {
    if (!call) return jj_fail(cx, "the %s '%.*s' is not supported", kind, ZN_STR_ARG(name));
    return jj_spend_steps(cx, 1) ? call(cx, self, args) : jj_undefined();
}

static jj_list progression(jj_context *cx, int64_t first, int64_t step, size_t count) {
    jj_value *items = jj_alloc(cx, count * sizeof *items);
    if (!items) return (jj_list){0};
    for (uint64_t i = 0; i < count; i++) items[i] = jj_int((int64_t)(first + i * (uint64_t)step));
    return (jj_list){items, count, count};
}

/* Templates count through the rest of a conversation at each message, mostly to stop at once. So
 * such a range is a slice of one that the render keeps. */
static jj_list shared_progression(jj_context *cx, size_t lowest, size_t count, bool rises) {
    struct jj_integers *kept = rises ? &cx->rising : &cx->falling;
    if (lowest + count > kept->count) {
        size_t wanted = lowest + count > 2 * kept->count ? lowest + count : 2 * kept->count;
        jj_list all = progression(cx, rises ? 0 : (int64_t)wanted - 1, rises ? 1 : -1, wanted);
        *kept = (struct jj_integers){all.items, all.count};
        if (!all.items) return all;
    }
    return (jj_list){kept->items + (rises ? lowest : kept->count - lowest - count), count, count};
}

static jj_value global_range(jj_context *cx, jj_value self, const jj_args *args) {
    (void)self;
    bool has_start = args->n_positional > 1;
    int64_t at = has_start ? jj_int_arg(cx, args, 0, "", 0) : 0;
    int64_t stop = jj_int_arg(cx, args, has_start, "", 0);
    int64_t step = jj_int_arg(cx, args, 2, "", 1);
    if (step == 0) return jj_fail(cx, "the step of a range is 0");
    if (step > 0 ? at >= stop : at <= stop) return jj_sequence(JJ_LIST, (jj_list){0});
    uint64_t distance = step > 0 ? (uint64_t)stop - (uint64_t)at : (uint64_t)at - (uint64_t)stop;
    uint64_t count = (distance - 1) / (step > 0 ? (uint64_t)step : -(uint64_t)step) + 1;
    if (count > JJ_MAX_RANGE) return jj_fail(cx, "a range has over %d items", JJ_MAX_RANGE);
    int64_t lowest = step > 0 ? at : stop + 1;
    bool shares = (step == 1 || step == -1) && lowest >= 0 && lowest <= JJ_MAX_RANGE;
    return jj_sequence(JJ_LIST, shares ? shared_progression(cx, lowest, count, step > 0)
                                       : progression(cx, at, step, count));
}

/* Collects the pairs of an optional dict, and then the keyword arguments. */
static jj_list collect_pairs(jj_context *cx, const jj_args *args) {
    jj_list pairs = {0};
    for (size_t i = 0; i < args->count; i++) {
        jj_value value = args->values[i];
        if (i >= args->n_positional)
            jj_pairs_set(cx, &pairs, jj_str(jj_trusted(args->names[i])), value);
        else if (value.kind != JJ_DICT)
            jj_cannot(cx, "take keys from", value);
        else
            for (size_t j = 0; j < value.pairs->count; j++)
                jj_push(cx, &pairs, value.pairs->items[j]);
    }
    return pairs;
}

static jj_value global_dict(jj_context *cx, jj_value self, const jj_args *args) {
    (void)self;
    return jj_mapping(cx, JJ_DICT, collect_pairs(cx, args));
}

static jj_value global_namespace(jj_context *cx, jj_value self, const jj_args *args) {
    (void)self;
    return jj_mapping(cx, JJ_NAMESPACE, collect_pairs(cx, args));
}

static jj_value global_raise_exception(jj_context *cx, jj_value self, const jj_args *args) {
    (void)self;
    jj_string message = jj_to_string(cx, jj_arg(args, 0, "message", jj_undefined()));
    char line[sizeof cx->err->message];
    snprintf(line, sizeof line, "%.*s", (int)message.size, message.data);
    for (char *at = line; *at; at++)
        if ((uint8_t)*at < ' ') *at = ' ';
    if (jj_ok(cx)) cx->status = zn_fail(cx->err, ZN_BAD_ARGUMENT, "%s", line);
    return jj_undefined();
}

static jj_value global_strftime_now(jj_context *cx, jj_value self, const jj_args *args) {
    (void)self;
    jj_string given = jj_expect_string(cx, jj_arg(args, 0, "format", jj_undefined()));
    char format[256], text[4096];
    if (given.size >= sizeof format) return jj_fail(cx, "the format of a date is too long");
    snprintf(format, sizeof format, "%.*s", (int)given.size, given.data);
    zn_str date = {text, strftime(text, sizeof text, format, cx->now)};
    jj_builder out = {0};
    bool untrusted = false;
    for (size_t at = 0; at < given.size; at++) untrusted |= jj_mark_at(given, at) != 0;
    jj_append_as(cx, &out, date, untrusted);
    return jj_str(jj_finish(cx, &out));
}

const jj_builtin jj_globals[] = {
    {"dict", global_dict},
    {"namespace", global_namespace},
    {"raise_exception", global_raise_exception},
    {"range", global_range},
    {"strftime_now", global_strftime_now},
    {0},
};
