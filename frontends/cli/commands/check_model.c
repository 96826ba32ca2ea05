/* The part of zinc check that verifies a model's files, and estimates its memory by a dry run or
 * from the catalog. */
#include "commands/check_model.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "model_choice.h"
#include "zinc_chat.h"
#include "zinc_vision.h"

#define LEAST_HEADROOM (UINT64_C(1) << 30)
#define SIZE(bytes) (zn_format_size(bytes).text)

static uint32_t count_slots(const cli_args *args) {
    return zn_settings_integer(args->settings, ZN_SET_PARALLEL);
}

/* A tokenizer that does not open has a line of its own in the report. */
static zn_status open_projector(const cli_args *args, cli_model_trial *t, zn_projector **out) {
    const zn_projector_options options = {zn_settings_text(args->settings, ZN_SET_MMPROJ),
                                          t->entry.companion_paths[ZN_COMPANION_PROJECTOR],
                                          zn_settings_integer(args->settings, ZN_SET_IMAGE_TOKENS)};
    zn_codec *codec;
    zn_error ignored;
    *out = NULL;
    if (zn_codec_open(t->model, &codec, &ignored) != ZN_OK) return ZN_OK;
    zn_status st = zn_projector_open(t->model, codec, &options, out, &t->error);
    zn_codec_close(codec);
    return st;
}

static zn_status fit_model(const cli_args *args, cli_model_trial *t) {
    zn_engine_options serving = zn_serving_options(count_slots(args));
    zn_projector *projector;
    zn_status st = open_projector(args, t, &projector);
    serving.projector = projector;
    serving.drafter = t->entry.companion_paths[ZN_COMPANION_DRAFTER];
    if (st == ZN_OK) st = zn_engine_fit(t->model, args->settings, &serving, &t->fit, &t->error);
    zn_error cause;
    if (st == ZN_OK && zn_projector_sees(projector) &&
        zn_projector_fit(projector, args->settings, &t->projector_fit, &cause) != ZN_OK)
        t->projector_error = cause;
    zn_projector_close(projector);
    return st;
}

zn_status cli_try_model(const cli_args *args, cli_model_trial *t, zn_error *err) {
    t->status = cli_look_up_model(args, &t->entry, &t->error);
    if (t->status == ZN_BAD_ARGUMENT) return zn_fail(err, t->status, "%s", t->error.message);
    const char *name = cli_model_name(args, NULL);
    snprintf(t->name, sizeof t->name, "%s", *name ? name : t->entry.id);
    if (t->status != ZN_OK || !t->entry.installed) return ZN_OK;
    t->status = zn_model_open_as(t->entry.path, args->settings, &t->model, &t->error);
    if (t->status == ZN_OK) t->status = zn_catalog_add_adapters(&t->entry, t->model, &t->error);
    if (t->status == ZN_OK) t->status = fit_model(args, t);
    return ZN_OK;
}

static const char *error_name(zn_status status) {
    switch (status) {
    case ZN_NO_MEMORY: return "ModelDoesNotFit";
    case ZN_NOT_FOUND: return "ModelNotFound";
    case ZN_UNSUPPORTED: return "ModelUnsupported";
    case ZN_BAD_ARGUMENT: return "InvalidSetting";
    default: return "ModelUnreadable";
    }
}

static void grade_headroom(cli_findings *f, const char *label, uint64_t needed, uint64_t budget,
                           const char *remedy) {
    bool tight = budget - needed < LEAST_HEADROOM;
    cli_record(f, tight ? CLI_WARN : CLI_OK, label, "needs %s of %s, which leaves %s%s%s",
               SIZE(needed), SIZE(budget), SIZE(budget - needed), tight ? "; " : "",
               tight ? remedy : "");
}

static const char *fit_label(const zn_device_info *device) {
    return device && device->device_class == ZN_DEVICE_CPU ? "RAM fit" : "VRAM fit";
}

static json_t *number(uint64_t n) {
    return json_integer((json_int_t)n);
}

/* ---- A model that is not installed ---- */

static json_t *check_entry(cli_findings *f, const cli_args *args, const cli_model_trial *t,
                           cli_destination to) {
    const zn_catalog_entry *e = &t->entry;
    uint64_t needed = e->required_vram_bytes;
    if (!needed) {
        cli_record(f, CLI_WARN, "Model",
                   "%s is not installed, so its size is unknown; run zinc model pull %s", t->name,
                   t->name);
        return NULL;
    }
    cli_record(f, CLI_OK, "Model",
               "%s, %s, judged from the catalog; zinc model pull %s installs it", e->display_name,
               SIZE(e->size_bytes), t->name);
    if (!to.device) return NULL;
    uint64_t budget = to.budget_bytes;
    uint64_t host_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    const char *label = fit_label(to.device), *remedy = "zinc model list shows smaller ones";
    if (needed <= budget)
        grade_headroom(f, label, needed, budget, remedy);
    else if (to.device->device_class == ZN_DEVICE_DISCRETE && needed <= budget + host_bytes)
        cli_record(f, CLI_WARN, label, "needs %s of %s, so part of it would run on the CPU; %s",
                   SIZE(needed), SIZE(budget), remedy);
    else if (to.cpu && needed <= to.cpu->memory_bytes)
        cli_record(f, CLI_WARN, label, "needs %s of %s, so it would run on the CPU; %s",
                   SIZE(needed), SIZE(budget), remedy);
    else
        cli_record_failure(f, error_name(ZN_NO_MEMORY), label, "needs %s, but %s has %s; %s",
                           SIZE(needed), to.device->name, SIZE(budget), remedy);
    /* The catalog has one figure for all but the weights, at its own context. */
    uint64_t rest = needed > e->size_bytes ? needed - e->size_bytes : 0;
    json_t *memory =
        json_pack("{s:s, s:o, s:o, s:i, s:o, s:o, s:o, s:i, s:n, s:n}", "source", "catalog",
                  "weights_bytes", number(e->size_bytes), "runtime_bytes", number(rest), "kv_bytes",
                  0, "total_bytes", number(needed), "budget_bytes", number(budget),
                  "context_length", number(e->default_context_length), "slots", count_slots(args),
                  "recurrent_bytes", "runtime_reserve_bytes");
    f->incomplete |= !memory;
    return memory;
}

/* ---- One that is ---- */

static void describe_file(cli_findings *f, const cli_model_trial *t) {
    zn_model_facts m = zn_model_describe(t->model);
    struct stat file;
    cli_record(f, CLI_OK, "Model", "%s, %s", t->entry.path,
               stat(t->entry.path, &file) == 0 ? SIZE(file.st_size) : "of unknown size");
    cli_record(f, CLI_OK, "GGUF", "version %u, %" PRIu64 " keys, %" PRIu64 " tensors of %s",
               m.version, m.n_keys, m.n_tensors, SIZE(m.tensor_bytes));
    char experts[48] = "";
    if (m.n_experts)
        snprintf(experts, sizeof experts, ", %u of %u experts", m.n_used_experts, m.n_experts);
    cli_record(f, CLI_OK, "Architecture",
               "%s, %u layers, %u heads (%u KV), width %u%s, trained for %u tokens", m.architecture,
               m.n_layers, m.n_heads, m.n_kv_heads, m.width, experts, zn_model_context(t->model));
}

static bool show_progress(void *user, zn_pull_phase phase, uint64_t done, uint64_t total) {
    (void)user, (void)phase;
    zn_progress("verifying", done, total);
    return true;
}

static void check_digests(cli_findings *f, const zn_catalog_entry *entry) {
    zn_verification n;
    zn_error err = {0};
    zn_status st =
        zn_catalog_verify(entry, &(zn_pull_options){.progress = show_progress}, &n, &err);
    zn_progress_clear();
    if (st != ZN_OK)
        cli_record_failure(f, error_name(ZN_BAD_FILE), "Digest", "%s", err.message);
    else if (entry->replaced)
        cli_record(
            f, CLI_WARN, "Digest",
            "the model is not of the size that was published; unless it is your own, run zinc "
            "model rm %s, and pull it again",
            entry->id);
    else if (n.n_verified == 0)
        cli_record(f, CLI_SKIP, "Digest", "none was recorded for this model");
    else
        cli_record(f, CLI_OK, "Digest", "SHA-256 verified for %u of %u file%s%s", n.n_verified,
                   n.n_verified + n.n_unknown, n.n_verified + n.n_unknown == 1 ? "" : "s",
                   n.n_unknown ? "; none was recorded for the rest" : "");
}

static void check_tokenizer(cli_findings *f, const zn_model *model, const zn_settings *settings) {
    zn_codec *codec;
    zn_chat_template *template = NULL;
    zn_error err = {0};
    zn_status st = zn_codec_open(model, &codec, &err);
    if (st == ZN_OK) st = zn_chat_template_open_as(codec, settings, &template, &err);
    if (st != ZN_OK)
        cli_record_failure(f, error_name(st), "Tokenizer", "%s", err.message);
    else if (zn_model_task_of(model) != ZN_TASK_GENERATE)
        cli_record(f, CLI_OK, "Tokenizer", "%u tokens", zn_model_vocab_size(model));
    else if (zn_chat_template_abilities(template).has_template)
        cli_record(f, CLI_OK, "Tokenizer", "%u tokens, and a chat template",
                   zn_model_vocab_size(model));
    else
        cli_record(f, CLI_WARN, "Tokenizer",
                   "%u tokens, but no chat template; for chats, use an instruction-tuned model",
                   zn_model_vocab_size(model));
    zn_chat_template_close(template);
    zn_codec_close(codec);
}

static void list_parts(cli_findings *f, const cli_model_trial *t, uint32_t n_slots,
                       uint64_t total) {
    const zn_fit *fit = &t->fit;
    const zn_memory *m = &fit->memory;
    cli_record(f, CLI_OK, "Weights", "%s", SIZE(m->weight_bytes));
    if (fit->kv_tokens)
        cli_record(f, CLI_OK, "KV cache", "%s, a pool of %" PRIu64 " tokens for %u slot%s",
                   SIZE(m->kv_bytes), fit->kv_tokens, n_slots, n_slots == 1 ? "" : "s");
    if (m->recurrent_bytes)
        cli_record(f, CLI_OK, "Recurrent state", "%s", SIZE(m->recurrent_bytes));
    cli_record(f, CLI_OK, "Scratch", "%s", SIZE(m->scratch_bytes));
    if (m->others_bytes) cli_record(f, CLI_OK, "Draft model", "%s", SIZE(m->others_bytes));
    if (fit->driver_bytes) cli_record(f, CLI_OK, "Driver", "%s", SIZE(fit->driver_bytes));
    cli_record(f, CLI_OK, "Total", "%s, with %s more kept free", SIZE(total),
               SIZE(fit->spare_bytes));
    if (t->status != ZN_OK) return;
    if (*fit->placement) cli_record(f, CLI_OK, "Placement", "%s", fit->placement);
    if (fit->expert_cache_bytes && fit->expected_rate == 0)
        cli_record(
            f, CLI_WARN, "Expert cache",
            "%s of the weights; the RAM cannot hold the experts, so misses will wait for the "
            "disk. Close other programs, or use a smaller model or quantisation",
            SIZE(fit->expert_cache_bytes));
    else if (fit->expert_cache_bytes)
        cli_record(f, CLI_OK, "Expert cache",
                   "%s of the weights; expect about %.0f%% hits, and %.0f tokens a second with a "
                   "desktop's RAM",
                   SIZE(fit->expert_cache_bytes), 100 * fit->expected_hits, fit->expected_rate);
    cli_record(f, CLI_OK, "Context", "%u tokens; the largest that fits this placement is %u%s",
               fit->context, fit->max_context,
               fit->max_context == zn_model_context(t->model) ? ", its trained length" : "");
}

/* Returns what it would take of the model's device, which has `left` for it. */
static uint64_t check_projector(cli_findings *f, const cli_model_trial *t, uint64_t left) {
    const zn_fit *fit = &t->projector_fit;
    uint64_t bytes = fit->memory.weight_bytes + fit->memory.scratch_bytes;
    if (*t->projector_error.message) {
        cli_record(f, CLI_WARN, "Projector", "images would fail: %s", t->projector_error.message);
        return 0;
    }
    if (!fit->measured) return 0;
    if (strcmp(fit->backend, t->fit.backend) != 0) {
        cli_record(f, CLI_WARN, "Projector", "%s, on the backend %s: %s", SIZE(bytes), fit->backend,
                   fit->passed_over.message);
        return 0;
    }
    if (bytes > left)
        cli_record(f, CLI_WARN, "Projector",
                   "%s, but the model leaves %s, so images would be slow or fail; lower -c",
                   SIZE(bytes), SIZE(left));
    else
        cli_record(f, CLI_OK, "Projector", "%s more, once an image comes", SIZE(bytes));
    return bytes;
}

static json_t *check_fit(cli_findings *f, const cli_args *args, const cli_model_trial *t,
                         const char *label) {
    const zn_fit *fit = &t->fit;
    const zn_memory *m = &fit->memory;
    uint64_t runtime = m->scratch_bytes + fit->driver_bytes + m->others_bytes;
    uint64_t total = m->weight_bytes + m->kv_bytes + m->recurrent_bytes + runtime;
    /* A pool grows into memory that is spare, so that part is no need. */
    uint64_t needed = total - m->kv_bytes + fit->least_kv_bytes;
    uint64_t budget = m->budget_bytes + fit->driver_bytes + m->others_bytes;
    if (*fit->passed_over.message)
        cli_record(f, CLI_WARN, "Passed over", "%s", fit->passed_over.message);
    if (fit->n_cpu_nodes)
        cli_record(f, CLI_WARN, "Coverage",
                   "%s leaves %u of %u nodes to the CPU, which is slow; --graph-report gives the "
                   "reasons, and another --backend may run them",
                   fit->backend, fit->n_cpu_nodes, fit->n_nodes);
    if (fit->measured) list_parts(f, t, count_slots(args), total);
    uint64_t projector = check_projector(f, t, budget > needed ? budget - needed : 0);
    needed += projector;
    if (t->status == ZN_OK &&
        (fit->n_host_layers || fit->n_host_ffn_layers || fit->n_host_expert_layers))
        cli_record(f, CLI_WARN, label,
                   "needs %s of %s, with %s offloaded to host memory; a smaller model or -c would "
                   "be faster",
                   SIZE(needed), SIZE(budget), SIZE(fit->host_bytes));
    else if (t->status == ZN_OK)
        grade_headroom(f, label, needed < budget ? needed : budget, budget,
                       "lower -c if other programs need the memory");
    else if (t->status == ZN_NO_MEMORY)
        cli_record_failure(f, error_name(t->status), label, "%s", t->error.message);
    else
        cli_record_failure(f, error_name(t->status), "Loading", "%s", t->error.message);
    if (!fit->measured) return NULL;
    json_t *memory = json_pack(
        "{s:s, s:o, s:o, s:o, s:o, s:o, s:i, s:i, s:o, s:o, s:o, s:o, s:o, s:o, s:o, "
        "s:i, s:o, s:i, s:i, s:o, s:o, s:i}",
        "source", "estimate", "weights_bytes", number(m->weight_bytes), "runtime_bytes",
        number(runtime), "kv_bytes", number(m->kv_bytes), "total_bytes", number(total),
        "budget_bytes", number(budget), "context_length", fit->context, "slots", count_slots(args),
        "recurrent_bytes", number(m->recurrent_bytes), "runtime_reserve_bytes",
        number(fit->spare_bytes), "scratch_bytes", number(m->scratch_bytes), "driver_bytes",
        fit->driver_bytes ? number(fit->driver_bytes) : json_null(), "draft_bytes",
        number(m->others_bytes), "required_bytes", number(needed), "kv_tokens",
        number(fit->kv_tokens), "max_context_length", fit->max_context, "host_bytes",
        number(fit->host_bytes), "host_expert_layers", fit->n_host_expert_layers, "host_layers",
        fit->n_host_layers, "projector_bytes", number(projector), "expert_cache_bytes",
        number(fit->expert_cache_bytes), "host_ffn_layers", fit->n_host_ffn_layers);
    f->incomplete |= !memory;
    return memory;
}

json_t *cli_check_model(cli_findings *f, const cli_args *args, const cli_model_trial *t,
                        cli_destination to) {
    if (t->entry.installed && *t->entry.stored_as) check_digests(f, &t->entry);
    if (t->model) {
        describe_file(f, t);
        check_tokenizer(f, t->model, args->settings);
        if (to.device) return check_fit(f, args, t, fit_label(to.device));
        cli_record(f, CLI_SKIP, fit_label(NULL), "no device is usable");
    } else if (t->status != ZN_OK) {
        cli_record_failure(f, error_name(t->status), "Model", "%s", t->error.message);
    } else if (*t->name) {
        return check_entry(f, args, t, to);
    } else {
        cli_record(f, CLI_SKIP, "Model", "none was given; zinc check MODEL says whether one fits");
    }
    return NULL;
}
