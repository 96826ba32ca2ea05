/* compiler.c: JIT compilation of a specialised kernel with NVRTC or hiprtc, through the kernel
 * cache. */
#include "compiler.h"

#include <stdlib.h>
#include <string.h>

/* The build embeds the files of kernels/cuda_hip and kernels/shared, and a digest of them all. */
extern const char *const zn_kernel_source_names[], *const zn_kernel_source_texts[];
extern const char zn_kernel_source_digest[];
extern const int zn_kernel_source_count;

/* The source has room for the longest names and values of every constant. */
enum { SOURCE_BYTES = 2048 };

/* The source is the constants, then the kernel's file. It is also the cache key, so its first line
 * has everything else that the code depends on. */
static void write_source(const zn_gpu_context *c, const zn_gpu_spec *spec, char *source) {
    int at = snprintf(source, SOURCE_BYTES,
                      "// %s, runtime %d, %s %d.%d, sources %s\n#define AMD %d\n"
                      "#define OVERLAP %d\nconstexpr int THREADS = %u, SHARED_BYTES = %u;\n",
                      c->chip.name, c->runtime.version, zn_vendor.compiler, c->rtc.major,
                      c->rtc.minor, zn_kernel_source_digest, c->chip.amd_generation,
                      c->chip.target.overlaps, spec->threads, spec->shared_bytes);
    for (uint32_t i = 0; i < spec->n_constants; i++)
        at += snprintf(source + at, SOURCE_BYTES - at, "constexpr int %s = %u;\n",
                       spec->constants[i].name, spec->constants[i].value);
    snprintf(source + at, SOURCE_BYTES - at, "#include \"%s.cu\"\n", zn_gpu_kernel_name(spec->id));
}

/* Returns the compiler's messages as one line, which the caller frees; NULL without memory. */
static char *read_log(const zn_rtc *rtc, void *program) {
    size_t bytes = 0;
    rtc->log_size(program, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (!log) return NULL;
    if (bytes) rtc->get_log(program, log);
    for (char *c = strchr(log, '\n'); c; c = strchr(c, '\n')) *c = ' ';
    return log;
}

/* Returns the number that follows `label` in the log, or -1. */
static long figure(const char *log, const char *label) {
    const char *at = strstr(log, label);
    return at ? strtol(at + strlen(label), NULL, 10) : -1;
}

/* Logs a kernel's registers and spills, for whoever tunes it. */
static void log_compiled(const zn_gpu_context *c, const zn_gpu_spec *spec, const char *log) {
    char line[SOURCE_BYTES], text[ZN_GPU_SPEC_TEXT];
    snprintf(line, sizeof line, "compiled for %s: %s; %ld registers, %ld bytes spilled%s",
             c->chip.name, zn_gpu_spec_text(spec, text), figure(log, zn_vendor.registers_label),
             figure(log, zn_vendor.spills_label),
             strstr(log, "Performance Loss") ? ", and its wgmmas are serialised" : "");
    c->host->log(ZN_LOG_DEBUG, line);
}

static zn_status build(const zn_gpu_context *c, const zn_gpu_spec *spec, void *program,
                       void **image, size_t *bytes, zn_error *err) {
    char target[96];
    /* The suffix allows the instructions that only this chip has. */
    snprintf(target, sizeof target, "%s%s%s", zn_vendor.target_option, c->chip.name,
             c->chip.target.has_warpgroups ? "a" : "");
    const char *options[1 + ZN_MAX_COMPILER_OPTIONS] = {target};
    int n_options = 1 + zn_vendor.compiler_options(&c->rtc, options + 1);
    int status = c->rtc.compile(program, n_options, options);
    if (status == 0) status = c->rtc.code_size(program, bytes);
    char *log = read_log(&c->rtc, program);
    if (log && status == 0) *image = malloc(*bytes);
    zn_status st = ZN_OK;
    if (*image) {
        c->rtc.get_code(program, *image);
        log_compiled(c, spec, log);
    } else if (log && status != 0) {
        st = zn_fail(
            err, ZN_FAILED,
            "%s cannot compile the %s kernel for %s; install a newer %s, or report this: %.800s",
            zn_vendor.compiler, zn_gpu_kernel_name(spec->id), c->chip.name, zn_vendor.toolkit, log);
    } else {
        st = zn_module_out_of_memory(err);
    }
    free(log);
    return st;
}

zn_status zn_compile(const zn_gpu_context *c, const zn_gpu_spec *spec, void **image,
                     zn_error *err) {
    char source[SOURCE_BYTES];
    write_source(c, spec, source);
    uint64_t cached_bytes = 0;
    *image = zn_cache_read(c->host, source, &cached_bytes);
    if (*image) return ZN_OK;

    void *program = NULL;
    if (c->rtc.create(&program, source, "specialised.cu", zn_kernel_source_count,
                      zn_kernel_source_texts, zn_kernel_source_names) != 0)
        return zn_module_out_of_memory(err);
    size_t bytes = 0;
    zn_status st = build(c, spec, program, image, &bytes, err);
    c->rtc.destroy(&program);
    if (st == ZN_OK) c->host->cache_put(source, *image, bytes);
    return st;
}
