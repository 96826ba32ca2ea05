/* The input is a GGUF file, to which zeros are added for its tensors unless its length is odd. It
 * is listed, opened and built into a graph, whose weights must lie inside what they were made from.
 */
#include "graph_check.h"
#include "models/model.h"
#include "support.h"
#include "zinc_embed.h"
#include "zinc_report.h"

enum { TENSOR_BYTES = 320 << 10, ENCODER_CONTEXT = 160 };

/* An encoder's file also says how its texts are framed. */
static void frame_texts(const zn_model *model) {
    static const char text[] = "Hé, a <s> [SEP] 中 text";
    zn_codec *codec;
    zn_error err = {0};
    if (!fuzz_succeeds(zn_codec_open(model, &codec, &err), &err)) return;
    zn_inputs inputs = {model, codec, ENCODER_CONTEXT, .truncates = true};
    if (zn_model_task_of(model) != ZN_TASK_RERANK ||
        fuzz_succeeds(zn_inputs_set_query(&inputs, zn_str_of(text), &err), &err))
        fuzz_succeeds(zn_inputs_add_text(&inputs, zn_str_of(text), &err), &err);
    REQUIRE(zn_inputs_tokens(&inputs) <= ENCODER_CONTEXT);
    REQUIRE(inputs.count == 0 || zn_inputs_at(&inputs, 0)->n_tokens > 0);
    zn_inputs_free(&inputs);
    zn_codec_close(codec);
}

static void use(const zn_model *model) {
    static zn_settings *settings;
    REQUIRE(settings || zn_settings_create(&settings, NULL) == ZN_OK);
    REQUIRE(zn_model_sampling(model, settings).penalty_window <= ZN_MAX_PENALTY_WINDOW);
    REQUIRE(zn_model_describe(model).n_layers > 0);
    zn_model_graph *graph;
    zn_error err = {0};
    const zn_graph_options options = {.kv_types = {ZN_F16, ZN_F16},
                                      .drafter = zn_model_has_mtp(model) ? model : NULL};
    if (!fuzz_succeeds(zn_model_build_graph(model, options, &graph, &err), &err)) return;
    if (zn_model_task_of(model) == ZN_TASK_GENERATE) {
        REQUIRE(fuzz_port_width(graph, ZN_PORT_LOGITS) == zn_model_vocab_size(model));
    } else {
        REQUIRE(fuzz_port_width(graph, ZN_PORT_POOLED) == zn_model_output_width(model));
        frame_texts(model);
    }
    fuzz_check_graph(graph, model->file);
    zn_graph_destroy(graph);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    zn_log_set_level(ZN_LOG_ERROR);
    const zn_str bytes = {(const char *)data, size};
    const char *path = fuzz_write("model-00001-of-00002.gguf", bytes, size % 2 ? 0 : TENSOR_BYTES);
    zn_error err = {0};
    zn_model *model;
    json_t *listing = NULL;
    if (fuzz_succeeds(zn_model_open(path, &model, &err), &err))
        use(model);
    else
        fuzz_succeeds(zn_inspect_file(path, &listing, &err), &err);
    json_decref(listing);
    zn_model_close(model);
    return 0;
}
