#include "compiler.h"

#include <stdlib.h>
#include <string.h>

/* From the build: the files of kernels/cuda_hip, and a digest of them all. */
extern const char *const zn_cuda_source_names[], *const zn_cuda_source_texts[];
extern const char zn_cuda_source_digest[];
extern const int zn_cuda_source_count;

/* Room for the longest names and values of every constant. */
enum { SOURCE_BYTES = 2048 };

/* The constants, then the kernel's file. It is also the cache key, so its first line has everything
 * else that the code depends on. */
static void write_source(const zn_cuda_compiler *c, const zn_gpu_spec *spec, char *source) {
    int at = snprintf(source, SOURCE_BYTES,
                      "// sm_%d, NVRTC %d.%d, sources %s\n"
                      "#define OVERLAP %d\nconstexpr int THREADS = %u, SHARED_BYTES = %u;\n",
                      c->architecture, c->nvrtc.major, c->nvrtc.minor, zn_cuda_source_digest,
                      c->target.overlaps, spec->threads, spec->shared_bytes);
    for (uint32_t i = 0; i < spec->n_constants; i++)
        at += snprintf(source + at, SOURCE_BYTES - at, "constexpr int %s = %u;\n",
                       spec->constants[i].name, spec->constants[i].value);
    snprintf(source + at, SOURCE_BYTES - at, "#include \"%s.cu\"\n", zn_gpu_kernel_name(spec->id));
}

/* The compiler's messages as one line, which the caller frees; NULL without memory. */
static char *read_log(const zn_nvrtc_api *nvrtc, void *program) {
    size_t bytes = 0;
    nvrtc->nvrtcGetProgramLogSize(program, &bytes);
    char *log = calloc(bytes + 1, 1);
    if (!log) return NULL;
    nvrtc->nvrtcGetProgramLog(program, log);
    for (char *c = strchr(log, '\n'); c; c = strchr(c, '\n')) *c = ' ';
    return log;
}

/* Registers and spills, for whoever tunes the kernels. */
static void log_compiled(const zn_cuda_compiler *c, const zn_gpu_spec *spec, const char *log) {
    char line[SOURCE_BYTES], text[ZN_GPU_SPEC_TEXT];
    int at = snprintf(line, sizeof line, "compiled for sm_%d: %s", c->architecture,
                      zn_gpu_spec_text(spec, text));
    const char *usage = strstr(log, "stack frame,");
    if (usage) snprintf(line + at, sizeof line - at, ";%s", strchr(usage, ',') + 1);
    c->host->log(ZN_LOG_DEBUG, line);
}

static zn_status build(const zn_cuda_compiler *c, const zn_gpu_spec *spec, void *program,
                       void **image, size_t *bytes, zn_error *err) {
    char architecture[40];
    snprintf(architecture, sizeof architecture, "--gpu-architecture=sm_%d", c->architecture);
    const char *options[] = {
        architecture,         "--std=c++17",        "--device-as-default-execution-space",
        "--disable-warnings", "--ptxas-options=-v", "--no-cache"};
    /* The last stops NVRTC, from 12.9 on, keeping a second copy in the driver's cache. */
    bool has_cache = 100 * c->nvrtc.major + c->nvrtc.minor >= 1209;
    int n_options = (int)(sizeof options / sizeof options[0]) - !has_cache;
    int status = c->nvrtc.nvrtcCompileProgram(program, n_options, options);
    if (status == 0) status = c->nvrtc.nvrtcGetCUBINSize(program, bytes);
    char *log = read_log(&c->nvrtc, program);
    if (log && status == 0) *image = malloc(*bytes);
    zn_status st = ZN_OK;
    if (*image) {
        c->nvrtc.nvrtcGetCUBIN(program, *image);
        log_compiled(c, spec, log);
    } else if (log && status != 0) {
        st = zn_fail(err, ZN_FAILED,
                     "NVRTC %d.%d cannot compile the %s kernel for sm_%d; install a newer CUDA "
                     "toolkit, or report this: %.800s",
                     c->nvrtc.major, c->nvrtc.minor, zn_gpu_kernel_name(spec->id), c->architecture,
                     log);
    } else {
        st = zn_module_out_of_memory(err);
    }
    free(log);
    return st;
}

zn_status zn_cuda_compile(const zn_cuda_compiler *c, const zn_gpu_spec *spec, void **image,
                          zn_error *err) {
    char source[SOURCE_BYTES];
    write_source(c, spec, source);
    uint64_t cached_bytes = 0;
    *image = zn_cache_read(c->host, source, &cached_bytes);
    if (*image) return ZN_OK;

    void *program = NULL;
    if (c->nvrtc.nvrtcCreateProgram(&program, source, "specialised.cu", zn_cuda_source_count,
                                    zn_cuda_source_texts, zn_cuda_source_names) != 0)
        return zn_module_out_of_memory(err);
    size_t bytes = 0;
    zn_status st = build(c, spec, program, image, &bytes, err);
    c->nvrtc.nvrtcDestroyProgram(&program);
    if (st == ZN_OK) c->host->cache_put(source, *image, bytes);
    return st;
}
