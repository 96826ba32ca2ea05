/* modelfile.c: turns what an Ollama model's Modelfile said, its SYSTEM and its PARAMETERs, into
 * settings. */
#include "definitions.h"
#include "ollama.h"
#include "zinc_error.h"
#include "zinc_file.h"

static const struct {
    const char *name;
    zn_setting setting;
} parameters[] = {
    {"temperature", ZN_SET_TEMPERATURE},
    {"top_k", ZN_SET_TOP_K},
    {"top_p", ZN_SET_TOP_P},
    {"min_p", ZN_SET_MIN_P},
    {"seed", ZN_SET_SEED},
    {"repeat_penalty", ZN_SET_REPEAT_PENALTY},
    {"repeat_last_n", ZN_SET_PENALTY_WINDOW},
    {"presence_penalty", ZN_SET_PRESENCE_PENALTY},
    {"frequency_penalty", ZN_SET_FREQUENCY_PENALTY},
    {"num_predict", ZN_SET_MAX_TOKENS},
    {"num_ctx", ZN_SET_CONTEXT},
};

/* These only tune Ollama's use of the machine. */
static const char *const machine_parameters[] = {"num_gpu",  "main_gpu", "num_thread", "num_batch",
                                                 "num_keep", "use_mmap", "use_mlock",  "low_vram"};

zn_setting zn_catalog_ollama_parameter(const char *name) {
    for (size_t i = 0; i < ZN_COUNT(parameters); i++)
        if (strcmp(name, parameters[i].name) == 0) return parameters[i].setting;
    return ZN_SETTING_COUNT;
}

double zn_catalog_ollama_value(const char *name, double value) {
    if (strcmp(name, "num_predict") == 0 && value <= 0) return -1;
    if (strcmp(name, "top_k") == 0 && value < 0) return 0;
    if (strcmp(name, "repeat_last_n") == 0 && value < 0)
        return zn_setting_describe(ZN_SET_PENALTY_WINDOW)->max;
    return value;
}

/* Nearly every model lists its template's turn markers as stops, and a turn ends there anyway. */
static bool are_turn_markers(const json_t *stops) {
    for (size_t i = 0; i < json_array_size(stops); i++) {
        const char *stop = json_string_value(json_array_get(stops, i));
        if (!stop || (*stop != '<' && *stop != '[')) return false;
    }
    return true;
}

static bool changes_no_answer(const char *name, const json_t *value) {
    for (size_t i = 0; i < ZN_COUNT(machine_parameters); i++)
        if (strcmp(name, machine_parameters[i]) == 0) return true;
    return strcmp(name, "stop") == 0 && are_turn_markers(value);
}

static zn_status set_default(zn_settings *settings, zn_setting id, const char *value,
                             zn_error *err) {
    if (zn_settings_given(settings, id)) return ZN_OK;
    return zn_settings_set(settings, zn_setting_describe(id)->key, value, ZN_FROM_FILE, err);
}

static zn_status apply_parameters(const zn_catalog_entry *entry, json_t *given,
                                  zn_settings *settings, zn_error *err) {
    const char *name;
    json_t *value;
    json_object_foreach(given, name, value) {
        zn_setting id = zn_catalog_ollama_parameter(name);
        char text[32];
        snprintf(text, sizeof text, "%.12g",
                 zn_catalog_ollama_value(name, json_number_value(value)));
        zn_status st = ZN_UNSUPPORTED;
        if (id != ZN_SETTING_COUNT && json_is_number(value))
            st = set_default(settings, id, text, NULL);
        if (st == ZN_NO_MEMORY) return zn_out_of_memory(err);
        if (st != ZN_OK && !changes_no_answer(name, value))
            zn_log(ZN_LOG_WARNING, "catalog", "%s has PARAMETER %.40s, which zinc does not apply",
                   entry->id, name);
    }
    return ZN_OK;
}

/* Leaves the buffer empty if the model has no such layer. */
static zn_status read_layer(const zn_catalog_entry *entry, const char *kind, zn_buffer *text,
                            zn_error *err) {
    const zn_text_options options = {.max_mib = ZN_OLLAMA_MAX_MIB};
    char path[ZN_PATH_MAX];
    zn_status st = zn_ollama_layer(entry, kind, path, err);
    return st == ZN_OK && *path ? zn_file_read_text(path, options, text, err) : st;
}

static zn_status apply_layers(const zn_catalog_entry *entry, zn_settings *settings, zn_error *err) {
    zn_buffer system = {0}, params = {0};
    json_t *given = NULL;
    char messages[ZN_PATH_MAX] = "";
    zn_status st = read_layer(entry, "system", &system, err);
    if (st == ZN_OK && system.size)
        st = set_default(settings, ZN_SET_SYSTEM_PROMPT, system.data, err);
    if (st == ZN_OK) st = read_layer(entry, "params", &params, err);
    if (st == ZN_OK && params.size)
        st = zn_json_parse(params.data, params.size, 0, &given, NULL, err);
    if (st == ZN_OK && params.size && !json_is_object(given))
        st = zn_fail(err, ZN_BAD_FILE, "its parameters are damaged; pull or create it again");
    if (st == ZN_OK) st = apply_parameters(entry, given, settings, err);
    if (st == ZN_OK) st = zn_ollama_layer(entry, "messages", messages, err);
    if (*messages)
        zn_log(ZN_LOG_WARNING, "catalog", "%s has MESSAGE lines, which zinc does not apply",
               entry->id);
    json_decref(given);
    zn_buffer_free(&system);
    zn_buffer_free(&params);
    return st;
}

zn_status zn_catalog_apply(const zn_catalog_entry *entry, zn_settings *settings, zn_error *err) {
    if (!*entry->ollama_manifest) return ZN_OK;
    zn_status st = apply_layers(entry, settings, err);
    return st == ZN_OK ? st : zn_error_prefix(err, st, "Ollama's %s", entry->id);
}
