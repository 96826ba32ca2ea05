/* Opens a model's LoRA adapters, and checks all that can be checked without a graph. */
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "models/model.h"
#include "quant/quant.h"
#include "zinc_error.h"
#include "zinc_file.h"

#define CONVERT "convert it with llama.cpp's convert_lora_to_gguf.py"

static zn_str text_of(const zn_gguf *file, const char *key) {
    zn_str text = zn_str_of("");
    zn_gguf_get_string(file, key, ZN_GGUF_OPTIONAL, &text, NULL);
    return text;
}

zn_status zn_refuse_adapter(const zn_gguf *file, zn_error *err) {
    if (!zn_str_is(text_of(file, "general.type"), "adapter")) return ZN_OK;
    return zn_fail(err, ZN_BAD_FILE,
                   "it is a LoRA adapter, and no model; name the model that it was trained on, and "
                   "give this file to --lora");
}

static zn_status check_keys(const zn_model *model, zn_adapter *adapter, zn_error *err) {
    const zn_gguf *file = adapter->file;
    const zn_str kind = text_of(file, "adapter.type");
    const zn_str architecture = text_of(file, "general.architecture");
    if (!zn_str_is(text_of(file, "general.type"), "adapter") || zn_gguf_tensor_count(file) == 0)
        return zn_fail(err, ZN_BAD_FILE, "it holds no adapter; give --lora a LoRA's GGUF file");
    if (!zn_str_is(kind, "lora"))
        return zn_fail(err, ZN_UNSUPPORTED, "its adapter.type is '%.*s'; use a LoRA",
                       ZN_STR_ARG(kind));
    if (!zn_str_is(architecture, model->architecture_name))
        return zn_fail(err, ZN_BAD_FILE,
                       "it is for the architecture '%.*s', and the model is a %s; use the model "
                       "that it was trained on",
                       ZN_STR_ARG(architecture), model->architecture_name);
    if (zn_gguf_find_key(file, "adapter.alora.invocation_tokens"))
        return zn_fail(err, ZN_UNSUPPORTED,
                       "it is an activated LoRA (aLoRA), which starts within a prompt and which "
                       "zinc does not support; use an ordinary LoRA");
    if (zn_gguf_find_key(model->file, "prism.hadamard.version"))
        return zn_fail(err, ZN_UNSUPPORTED,
                       "the model's weights are rotated, and zinc cannot adapt those; use a file "
                       "of the model that is not");
    zn_status st =
        zn_gguf_get_f32(file, "adapter.lora.alpha", ZN_GGUF_OPTIONAL, &adapter->alpha, err);
    if (st != ZN_OK || isfinite(adapter->alpha)) return st;
    return zn_fail(err, ZN_BAD_FILE, "its adapter.lora.alpha is not finite; " CONVERT);
}

static zn_status check_tensor(const zn_gguf *file, const zn_gguf_tensor *t, zn_error *err) {
    const zn_str name = zn_str_of(t->name);
    bool is_a = zn_str_ends_with(name, ZN_LORA_A);
    if (!is_a && !zn_str_ends_with(name, ZN_LORA_B))
        return zn_fail(err, ZN_UNSUPPORTED,
                       "its tensor '%.80s' is no half of a LoRA pair, and would be left out; merge "
                       "the adapter into the weights",
                       t->name);
    char other[256];
    snprintf(other, sizeof other, "%.*s%s", (int)(name.size - strlen(ZN_LORA_A)), t->name,
             is_a ? ZN_LORA_B : ZN_LORA_A);
    if (!zn_gguf_find_tensor(file, other))
        return zn_fail(err, ZN_BAD_FILE, "it has '%.80s' without '%.80s'; " CONVERT, t->name,
                       other);
    zn_status st = zn_type_check_supported(t->type, err);
    return st == ZN_OK ? st : zn_error_prefix(err, st, "tensor '%.80s'", t->name);
}

static zn_status open_file(zn_adapter *adapter, zn_error *err) {
    struct stat info;
    const zn_str path = zn_str_of(adapter->path);
    zn_status st = zn_gguf_open(adapter->path, &adapter->file, err);
    /* The reader's remedies for another format are those for a model. */
    if ((st == ZN_BAD_FILE && !zn_str_ends_with(path, ".gguf") && !zn_file_is_gguf(path.data)) ||
        (stat(path.data, &info) == 0 && S_ISDIR(info.st_mode)))
        return zn_fail(err, ZN_BAD_FILE, "the adapter %.700s is no GGUF file; " CONVERT, path.data);
    if (st == ZN_NOT_FOUND) st = ZN_BAD_FILE; /* The model itself has been found. */
    return st == ZN_OK ? st : zn_error_prefix(err, st, "the adapter");
}

zn_status zn_model_add_adapter(zn_model *model, zn_str path, float strength, zn_error *err) {
    if (model->n_adapters == ZN_MAX_ADAPTERS)
        return zn_fail(err, ZN_BAD_ARGUMENT, "a model may have %d adapters; give --lora fewer",
                       ZN_MAX_ADAPTERS);
    zn_adapter *adapter = &model->adapters[model->n_adapters];
    *adapter = (zn_adapter){.path = strndup(path.data, path.size), .strength = strength};
    zn_status st = adapter->path ? open_file(adapter, err) : zn_out_of_memory(err);
    if (st == ZN_OK) {
        st = check_keys(model, adapter, err);
        for (size_t i = 0; st == ZN_OK && i < zn_gguf_tensor_count(adapter->file); i++)
            st = check_tensor(adapter->file, zn_gguf_tensor_at(adapter->file, i), err);
        if (st != ZN_OK) zn_error_prepend(err, "the adapter %s", adapter->path);
    }
    if (st == ZN_OK) {
        model->n_adapters++;
    } else {
        zn_gguf_close(adapter->file);
        free(adapter->path);
    }
    return st;
}

/* A line is FILE or FILE:STRENGTH. A colon that no number follows is part of the file's name. */
static zn_status add_line(zn_model *model, zn_str line, zn_error *err) {
    size_t start = line.size;
    while (start > 0 && line.data[start - 1] != ':') start--;
    char *end = NULL;
    float strength = start > 1 && start < line.size ? strtof(line.data + start, &end) : 1;
    if (end != line.data + line.size) return zn_model_add_adapter(model, line, 1, err);
    if (!isfinite(strength))
        return zn_fail(err, ZN_BAD_ARGUMENT,
                       "the strength in '%.*s' is not finite; write one such as FILE:0.5",
                       ZN_STR_ARG(line));
    return zn_model_add_adapter(model, (zn_str){line.data, start - 1}, strength, err);
}

zn_status zn_model_add_adapters(zn_model *model, const zn_settings *settings, zn_error *err) {
    zn_status st = ZN_OK;
    for (const char *at = zn_settings_text(settings, ZN_SET_LORA); st == ZN_OK && *at;) {
        size_t size = strcspn(at, "\n");
        if (size > 0) st = add_line(model, (zn_str){at, size}, err);
        at += size + (at[size] == '\n');
    }
    return st;
}

uint32_t zn_model_adapter_count(const zn_model *model) {
    return model->n_adapters;
}
