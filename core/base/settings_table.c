/* The settings. After a change, regenerate the reference: zinc help settings > docs/settings.md */
#include "zinc_settings.h"

#define MAX_POSITIONS (1 << 24)

static const zn_setting_info table[ZN_SETTING_COUNT] = {
    [ZN_SET_MODEL_PATH] = {"model.path", ZN_SETTING_TEXT, "FILE", "", "GGUF file to load",
                           .flag = "--model", .short_flag = "-m"},
    [ZN_SET_MODEL_ID] = {"model.id", ZN_SETTING_TEXT, "ID", "", "Catalog model to load",
                         .flag = "--model-id"},
    [ZN_SET_CONTEXT] = {"model.context", ZN_SETTING_INTEGER, "N", "0",
                        "Tokens that a sequence may hold; 0 chooses a size that fits",
                        .max = MAX_POSITIONS, .flag = "--context", .short_flag = "-c"},
    [ZN_SET_KV_TYPE] = {"model.kv_type", ZN_SETTING_CHOICE, "f16|f32", "f16",
                        "How the KV cache is stored", .flag = "--kv-type"},

    [ZN_SET_BACKEND] = {"backend.name", ZN_SETTING_TEXT, "NAME", "auto",
                        "auto, cpu, or a module's name or path; only auto falls back",
                        .flag = "--backend"},
    [ZN_SET_DEVICE] = {"backend.device", ZN_SETTING_INTEGER, "N", "-1",
                       "The backend's device; -1 chooses the best", .min = -1, .max = 1023,
                       .flag = "--device", .short_flag = "-d"},
    [ZN_SET_THREADS] = {"backend.threads", ZN_SETTING_INTEGER, "N", "0",
                        "CPU threads; 0 lets the CPU backend choose", .max = 1024,
                        .flag = "--threads", .short_flag = "-t"},
    [ZN_SET_BACKEND_PATH] = {"backend.backend_path", ZN_SETTING_TEXT, "DIRS", "",
                             .help =
                                 "Folders of modules, separated by colons; searched after those in "
                                 "ZINC_BACKEND_PATH"},
    [ZN_SET_BACKEND_ORDER] = {"backend.order", ZN_SETTING_TEXT, "NAMES", "cuda,hip,metal,vulkan",
                              .help = "Preference among backends whose devices are of one class"},
    [ZN_SET_PROBE] = {"backend.probe", ZN_SETTING_SWITCH, "", "1",
                      .help = "Try a module in a child process before loading it; turn off under "
                              "debuggers and sanitizers"},
    [ZN_SET_PROBE_TIMEOUT] = {"backend.probe_timeout", ZN_SETTING_REAL, "SECONDS", "60",
                              "How long that child may take", .min = 0.01, .max = 3600},

    [ZN_SET_STEP_TOKENS] = {"scheduler.step_tokens", ZN_SETTING_INTEGER, "N", "0",
                            "Most tokens in one step; 0 is 2048 on a GPU and 512 on the CPU",
                            .max = 65536},
    [ZN_SET_RUN_AHEAD] = {"scheduler.run_ahead", ZN_SETTING_SWITCH, "", "1",
                          .help = "On a GPU, queue the next step before reading this one's token"},
    [ZN_SET_KV_TOKENS] = {"scheduler.kv_tokens", ZN_SETTING_INTEGER, "N", "0",
                          "Tokens in the server's KV pool; 0 is a context for each parallel "
                          "request, or as much of that as fits",
                          .max = 1 << 30},
    [ZN_SET_PREFIX_CACHE] = {"scheduler.prefix_cache", ZN_SETTING_SWITCH, "", "1",
                             .help = "Let the server reuse what earlier requests computed"},
    [ZN_SET_CACHE_RAM] = {"scheduler.cache_ram_mib", ZN_SETTING_INTEGER, "N", "4096",
                          "MiB of RAM for cached prefixes that leave the server's KV pool",
                          .max = 1 << 24},
    [ZN_SET_CHECKPOINTS] = {"scheduler.checkpoints", ZN_SETTING_INTEGER, "N", "0",
                            "Checkpoints of a windowed or hybrid model that the server keeps on "
                            "the device; 0 is 4 more than its parallel requests",
                            .max = 4096},

    [ZN_SET_MAX_TOKENS] = {"sampling.max_tokens", ZN_SETTING_INTEGER, "N", "-1",
                           "Most tokens in an answer; -1 is until the context is full", .min = -1,
                           .max = INT32_MAX, .flag = "--max-tokens", .short_flag = "-n"},
    [ZN_SET_TEMPERATURE] = {"sampling.temperature", ZN_SETTING_REAL, "X", "0.7",
                            "Temperature; 0 is greedy", .max = 100, .flag = "--temp"},
    [ZN_SET_TOP_K] = {"sampling.top_k", ZN_SETTING_INTEGER, "N", "40",
                      "Keep the N likeliest tokens; 0 keeps all", .max = 1 << 24,
                      .flag = "--top-k"},
    [ZN_SET_TOP_P] = {"sampling.top_p", ZN_SETTING_REAL, "X", "0.95",
                      "Keep the likeliest tokens that hold this probability; 1 keeps all", .max = 1,
                      .flag = "--top-p"},
    [ZN_SET_MIN_P] = {"sampling.min_p", ZN_SETTING_REAL, "X", "0.05",
                      "Keep tokens at least X times as likely as the best; 0 keeps all", .max = 1,
                      .flag = "--min-p"},
    [ZN_SET_SEED] = {"sampling.seed", ZN_SETTING_INTEGER, "N", "-1", "Seed; -1 draws a new one",
                     .min = -1, .max = UINT32_MAX, .flag = "--seed"},
    [ZN_SET_REPEAT_PENALTY] = {"sampling.repeat_penalty", ZN_SETTING_REAL, "X", "1",
                               "Scales down the logits of recent tokens; 1 is off", .min = 0.01,
                               .max = 100, .flag = "--repeat-penalty"},
    [ZN_SET_PRESENCE_PENALTY] = {"sampling.presence_penalty", ZN_SETTING_REAL, "X", "0",
                                 "Subtracted once from the logit of a recently generated token",
                                 .min = -100, .max = 100, .flag = "--presence-penalty"},
    [ZN_SET_FREQUENCY_PENALTY] = {"sampling.frequency_penalty", ZN_SETTING_REAL, "X", "0",
                                  "Subtracted for each time a token was recently generated",
                                  .min = -100, .max = 100, .flag = "--frequency-penalty"},
    [ZN_SET_PENALTY_WINDOW] = {"sampling.penalty_window", ZN_SETTING_INTEGER, "N", "64",
                               "How many of the latest tokens count as recent",
                               .max = ZN_MAX_PENALTY_WINDOW},

    [ZN_SET_DEBUG] = {"log.debug", ZN_SETTING_SWITCH, "", "0", "Log debugging detail",
                      .flag = "--debug", .variable = "ZINC_DEBUG"},
    [ZN_SET_QUIET] = {"log.quiet", ZN_SETTING_SWITCH, "", "0", "Log only warnings and errors",
                      .flag = "--quiet", .short_flag = "-q"},
};

const zn_setting_info *zn_setting_describe(zn_setting id) {
    return &table[id];
}
