/* The input is a model's folder, as a JSON object of its files. A string is a file's bytes, and a
 * safetensors file is given by its header. What converts must be a GGUF file that loads, or is
 * refused for a feature and not for damage. */
#include <unistd.h>

#include "models/model.h"
#include "support.h"

enum { TENSOR_BYTES = 96 << 10 };

static void write_file(const char *name, const json_t *files) {
    const json_t *header = json_object_get(files, name);
    if (!zn_str_ends_with(zn_str_of(name), ".safetensors") || !header || json_is_string(header)) {
        fuzz_write_member(name, files, name);
        return;
    }
    char *text = json_dumps(header, JSON_COMPACT | JSON_ENCODE_ANY);
    uint64_t size = strlen(text);
    zn_buffer bytes = {0};
    zn_buffer_append(&bytes, &size, sizeof size);
    zn_buffer_puts(&bytes, text);
    zn_buffer_puts(&bytes, "<=>;:9<=>;:9<=>;"); /* small weights, in any type */
    fuzz_write(name, zn_buffer_str(&bytes), TENSOR_BYTES);
    zn_buffer_free(&bytes);
    free(text);
}

static void load(const char *path, const char *projector_path) {
    zn_model *model;
    zn_model_graph *graph = NULL;
    zn_codec *codec = NULL;
    zn_chat_template *template = NULL;
    zn_error err = {0};
    zn_status st = zn_model_open(path, &model, &err);
    if (st == ZN_OK)
        st = zn_model_build_graph(
            model,
            (zn_graph_options){{ZN_F16, ZN_F16}, .drafter = zn_model_has_mtp(model) ? model : NULL},
            &graph, &err);
    if (st == ZN_OK) st = zn_codec_open(model, &codec, &err);
    if (st == ZN_OK) st = zn_chat_template_open(codec, &template, &err);
    if (st != ZN_OK && st != ZN_UNSUPPORTED) fprintf(stderr, "%s\n", err.message);
    REQUIRE(st == ZN_OK || st == ZN_UNSUPPORTED);
    zn_projector *projector = NULL;
    if (st == ZN_OK && projector_path) {
        const zn_projector_options options = {.named = projector_path};
        fuzz_succeeds(zn_projector_open(model, codec, &options, &projector, &err), &err);
    }
    zn_projector_close(projector);
    zn_chat_template_close(template);
    zn_codec_close(codec);
    zn_graph_destroy(graph);
    zn_model_close(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const names[] = {"config.json",
                                        "tokenizer.json",
                                        "tokenizer_config.json",
                                        "chat_template.jinja",
                                        "model.safetensors",
                                        "a.safetensors",
                                        "b.safetensors",
                                        "model.safetensors.index.json",
                                        "generation_config.json",
                                        "modules.json",
                                        "1_Pooling-config.json",
                                        "2_Dense-config.json",
                                        "2_Dense-model.safetensors",
                                        "3_Dense-config.json",
                                        "3_Dense-model.safetensors",
                                        "preprocessor_config.json",
                                        "processor_config.json"};
    static const char *const types[] = {"f32", "f16", "bf16", "q8_0", "q4_0", "q4_k_m"};
    zn_log_set_level(ZN_LOG_ERROR);
    json_t *files = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    if (!files) return 0;
    for (size_t i = 0; i < ZN_COUNT(names); i++) write_file(names[i], files);
    json_decref(files);
    char out[ZN_PATH_MAX], projector[ZN_PATH_MAX];
    snprintf(out, sizeof out, "%s", fuzz_path("out.gguf"));
    snprintf(projector, sizeof projector, "%s", fuzz_path("mmproj.gguf"));
    unlink(out);
    unlink(projector);
    bool sees = false;
    const zn_convert_options options = {.type = types[size % ZN_COUNT(types)],
                                        .layers = size % 7 == 0,
                                        .threads = 1,
                                        .projector_path = projector,
                                        .has_projector = &sees};
    zn_error err = {0};
    if (fuzz_succeeds(zn_convert(fuzz_path(""), out, &options, &err), &err))
        load(out, sees ? projector : NULL);
    else
        REQUIRE(!zn_file_exists(out) && !zn_file_exists(projector));
    return 0;
}
