/* pipelines.c: compiles a kernel's MSL with its constants. Metal gives no bytes for a library that
 * was compiled from source, so the host's cache is not used; macOS keeps one of its own. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "context.h"
#include "zinc_glsl.h"

/* The build embeds these. */
extern const char *const zn_mtl_source_names[], *const zn_mtl_source_texts[];
extern const int zn_mtl_source_count;

static const char *text_of(zn_gpu_kernel_id kernel) {
    char name[64];
    snprintf(name, sizeof name, "%s.metal", zn_gpu_kernel_name(kernel));
    int i = 0;
    while (i < zn_mtl_source_count && strcmp(zn_mtl_source_names[i], name) != 0) i++;
    assert(i < zn_mtl_source_count);
    return zn_mtl_source_texts[i];
}

static void define(FILE *source, const char *name, uint32_t value) {
    fprintf(source, "#define SPIRV_CROSS_CONSTANT_ID_%u %uu // %s\n", zn_glsl_constant_id(name),
            value, name);
}

/* Returns the specialised source, or nil if memory ran out. */
static id specialise(const zn_gpu_spec *spec) {
    char *text = NULL;
    size_t bytes = 0;
    FILE *source = open_memstream(&text, &bytes);
    if (!source) return NULL;
    define(source, "THREADS", spec->threads);
    define(source, "SUBGROUP", ZN_MTL_LANES);
    for (uint32_t i = 0; i < spec->n_constants; i++)
        define(source, spec->constants[i].name, spec->constants[i].value);
    fprintf(source, "#line 1 \"%s.metal\"\n%s", zn_gpu_kernel_name(spec->id), text_of(spec->id));
    id string = fclose(source) == 0 ? zn_mtl_string(text) : NULL;
    free(text);
    return string;
}

/* Metal's default assumes that there are no infinities or NaNs, which must reach the sampler. The
 * relaxed mode keeps them, and lets the compiler reorder and fuse arithmetic, as Vulkan's may. That
 * is for the kernels where the time goes. The fast functions would be undefined on a NaN. */
static void choose_arithmetic(id options, zn_gpu_kernel_id kernel) {
    bool relaxed = kernel == ZN_GPU_MATVEC || kernel == ZN_GPU_GEMM ||
                   kernel == ZN_GPU_ATTENTION_DECODE || kernel == ZN_GPU_ATTENTION_PREFILL;
    ZN_SEND(options, set_math_mode, relaxed ? MTLMathModeRelaxed : MTLMathModeSafe);
    ZN_SEND(options, set_math_functions, MTLMathFloatingPointFunctionsPrecise);
}

/* The caller owns the result. */
static id compile_function(const zn_gpu_context *c, zn_gpu_kernel_id kernel, id source, id *error) {
    id options = zn_mtl_new(zn_mtl.MTLCompileOptions);
    ZN_SEND(options, set_language, MTLLanguageVersion3_2);
    choose_arithmetic(options, kernel);
    id library = ZN_SEND(c->device, new_library, source, options, error);
    id function = ZN_SEND(library, new_function, zn_mtl_string("main0"));
    ZN_SEND(library, release);
    ZN_SEND(options, release);
    return function;
}

/* Without its block's size, the compiler might take more registers than that leaves. */
static id link_pipeline(const zn_gpu_context *c, id function, uint32_t threads, id *error) {
    id descriptor = zn_mtl_new(zn_mtl.MTLComputePipelineDescriptor);
    ZN_SEND(descriptor, set_function, function);
    ZN_SEND(descriptor, set_most_threads, threads);
    ZN_SEND(descriptor, set_whole_groups, true);
    id pipeline = ZN_SEND(c->device, new_pipeline, descriptor, MTLPipelineOptionNone, NULL, error);
    ZN_SEND(descriptor, release);
    return pipeline;
}

/* A log may start with many warnings. */
static const char *from_first_error(const char *log) {
    const char *line = strstr(log, "error: ");
    if (!line) return log;
    while (line > log && line[-1] != '\n') line--;
    return line;
}

static zn_status create_pipeline(const zn_gpu_context *c, const zn_gpu_spec *spec, id *pipeline,
                                 zn_error *err) {
    id source = specialise(spec), error = NULL;
    if (!source) return zn_module_out_of_memory(err);
    id function = compile_function(c, spec->id, source, &error);
    if (function) *pipeline = link_pipeline(c, function, spec->threads, &error);
    ZN_SEND(function, release);
    char text[ZN_GPU_SPEC_TEXT];
    zn_gpu_spec_text(spec, text);
    if (!*pipeline)
        return zn_fail(err, ZN_UNSUPPORTED,
                       "Metal cannot compile a kernel; use --backend cpu, and report this: %.400s: "
                       "%.500s",
                       text, from_first_error(zn_mtl_error_text(error)));
    NSUInteger lanes = ZN_SEND(*pipeline, lanes), threads = ZN_SEND(*pipeline, most_threads);
    if (lanes != ZN_MTL_LANES || threads < spec->threads)
        return zn_fail(err, ZN_UNSUPPORTED,
                       "Metal runs a kernel in only %lu threads, %lu to a SIMD-group; use "
                       "--backend cpu, and report this: %.400s",
                       threads, lanes, text);
    char line[ZN_GPU_SPEC_TEXT + 16];
    snprintf(line, sizeof line, "compiled %s", text);
    c->host->log(ZN_LOG_DEBUG, line);
    return ZN_OK;
}

static void release_kernel(zn_gpu_context *c, zn_gpu_kernel *kernel) {
    (void)c;
    id pool = zn_mtl_pool_begin();
    ZN_SEND(kernel->pipeline, release);
    ZN_SEND(pool, drain);
    free(kernel);
}

static zn_status compile(zn_gpu_context *c, const zn_gpu_spec *spec, zn_gpu_kernel **out,
                         zn_error *err) {
    zn_gpu_kernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel) return zn_module_out_of_memory(err);
    id pool = zn_mtl_pool_begin();
    zn_status st = create_pipeline(c, spec, &kernel->pipeline, err);
    if (st == ZN_OK)
        *out = kernel;
    else
        release_kernel(c, kernel);
    return zn_mtl_pool_end(pool, st);
}

void zn_mtl_fill_pipeline_functions(zn_gpu_driver *driver) {
    driver->compile = compile;
    driver->release_kernel = release_kernel;
}
