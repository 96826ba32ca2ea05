/* kernels.c: stand-in libraries and pipelines. compile_msl.py builds the MSL for this machine, and
 * its threads run as coroutines. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "emulator.h"
#include "objects.h"

enum { LANES = 32, MOST_THREADS = 1024, MOST_SHARED = 32768, LOG_BYTES = 4096 };
/* What a pipeline allows when it is not told: as few as a kernel that needs every register. */
enum { UNTOLD_THREADS = 384 };

typedef void entry_function(const void *arguments, void *shared, const unsigned *place);

/* A library, its function, a descriptor or a pipeline. Its code is never unloaded. */
typedef struct code {
    object base;
    entry_function *entry;
    unsigned long argument_bytes, shared_bytes, threads;
} code;

static code *derive(const code *from, const object_class *isa) {
    code *self = create(isa);
    object base = self->base;
    *self = *from;
    self->base = base;
    return self;
}

/* ---- Compiling ---- */

typedef struct options {
    object base;
    unsigned long language;
    bool keeps_nans, reorders;
} options;

static void set_language(options *self, void *selector, unsigned long version) {
    (void)selector;
    self->language = version;
}

static void set_math_mode(options *self, void *selector, long mode) {
    (void)selector;
    self->keeps_nans = mode == 0 || mode == 1;
    self->reorders = mode != 0;
}

static void ignore(void) {}

const object_class options_class = {"MTLCompileOptions",
                                    sizeof(options),
                                    NULL,
                                    {METHOD("setLanguageVersion:", set_language),
                                     METHOD("setMathMode:", set_math_mode),
                                     METHOD("setMathFloatingPointFunctions:", ignore)}};

static const object_class function_class = {"MTLFunction", sizeof(code), NULL, {{0}}};

static code *new_function(const code *self, void *selector, object *name) {
    (void)selector;
    return strcmp(text_of(name), "main0") == 0 ? derive(self, &function_class) : NULL;
}

static const object_class library_class = {
    "MTLLibrary", sizeof(code), NULL, {METHOD("newFunctionWithName:", new_function)}};

/* Returns the loaded library, or NULL with the reason in `log`. */
static void *build(const char *text, bool reorders, char log[LOG_BYTES]) {
    char folder[] = "/tmp/zinc-metal-XXXXXX", source[64], library[64], command[1024];
    REQUIRE(mkdtemp(folder), "cannot make a folder");
    snprintf(source, sizeof source, "%s/kernel.metal", folder);
    snprintf(library, sizeof library, "%s/kernel.so", folder);
    FILE *file = fopen(source, "we");
    REQUIRE(file && fputs(text, file) >= 0 && fclose(file) == 0, "cannot write %s", source);
    snprintf(command, sizeof command, "\"${STAND_IN_PYTHON:-python3}\" -S '%s' %s %s %s 2>&1",
             COMPILER, source, library, reorders ? "relaxed" : "");
    FILE *output = popen(command, "re");
    REQUIRE(output, "cannot run %s", command);
    log[fread(log, 1, LOG_BYTES - 1, output)] = '\0';
    void *loaded = pclose(output) == 0 ? dlopen(library, RTLD_NOW) : NULL;
    if (!loaded && !log[0]) snprintf(log, LOG_BYTES, "%s", dlerror());
    unlink(source);
    unlink(library);
    rmdir(folder);
    return loaded;
}

static unsigned long ask(void *library, const char *name) {
    return ((unsigned long (*)(void))dlsym(library, name))();
}

object *new_library(object *device, void *selector, object *source, object *given, object **error) {
    (void)device, (void)selector;
    const options *o = expect(given, &options_class);
    REQUIRE(o->language == (3 << 16) + 2, "fences need version 3.2 of the language");
    REQUIRE(o->keeps_nans, "fast arithmetic would lose infinities and NaNs");
    /* Kernels find this library's functions. */
    Dl_info own;
    REQUIRE(dladdr(&options_class, &own) && dlopen(own.dli_fname, RTLD_NOW | RTLD_GLOBAL), "lost");
    char log[LOG_BYTES];
    void *loaded = build(text_of(source), o->reorders, log);
    if (!loaded) {
        *error = error_of(log);
        return NULL;
    }
    code *self = create(&library_class);
    self->entry = (entry_function *)dlsym(loaded, "stand_in_entry");
    self->argument_bytes = ask(loaded, "stand_in_argument_bytes");
    self->shared_bytes = ask(loaded, "stand_in_shared_bytes");
    return &self->base;
}

/* ---- Pipelines ---- */

static void set_function(code *self, void *selector, object *given) {
    (void)selector;
    const code *function = expect(given, &function_class);
    self->entry = function->entry;
    self->argument_bytes = function->argument_bytes;
    self->shared_bytes = function->shared_bytes;
}

static void set_threads(code *self, void *selector, unsigned long threads) {
    (void)selector;
    REQUIRE(threads <= MOST_THREADS, "a threadgroup cannot have %lu threads", threads);
    self->threads = threads;
}

const object_class descriptor_class = {
    "MTLComputePipelineDescriptor",
    sizeof(code),
    NULL,
    {METHOD("setComputeFunction:", set_function),
     METHOD("setMaxTotalThreadsPerThreadgroup:", set_threads),
     METHOD("setThreadGroupSizeIsMultipleOfThreadExecutionWidth:", ignore)}};

static unsigned long most_threads(const code *self) {
    return self->threads ? self->threads : UNTOLD_THREADS;
}

static unsigned long lanes(void) {
    return setting("LANES", LANES);
}

const object_class pipeline_class = {
    "MTLComputePipelineState",
    sizeof(code),
    NULL,
    {METHOD("maxTotalThreadsPerThreadgroup", most_threads), METHOD("threadExecutionWidth", lanes)}};

object *new_pipeline(object *device, void *selector, object *given, unsigned long flags,
                     object **reflection, object **error) {
    (void)device, (void)selector;
    const code *descriptor = expect(given, &descriptor_class);
    REQUIRE(descriptor->entry && flags == 0 && !reflection, "that is no plain pipeline");
    if (descriptor->shared_bytes <= MOST_SHARED) return &derive(descriptor, &pipeline_class)->base;
    *error = error_of("the kernel needs more than 32768 bytes of threadgroup memory");
    return NULL;
}

void check_launch(object *pipeline, size_t argument_bytes, size3 grid, size3 threads) {
    const code *p = expect(pipeline, &pipeline_class);
    REQUIRE(argument_bytes >= p->argument_bytes, "a kernel has too few arguments");
    REQUIRE(grid.x * grid.y * grid.z > 0, "a grid is empty");
    REQUIRE(threads.x > 0 && threads.x % LANES == 0 && threads.x <= most_threads(p) &&
                threads.y == 1 && threads.z == 1,
            "a kernel cannot run in %lu threads", threads.x);
}

/* ---- Running. metal_stdlib calls the stand_in_ functions. ---- */

static emulated_machine *machine;

unsigned stand_in_lane(void) {
    return machine->thread.x % LANES;
}

void stand_in_barrier(void) {
    machine->sync_block();
}

/* Two sides take turns, since a lane may give its next value before the others have read this. */
const void *stand_in_share(const void *mine) {
    static _Alignas(16) char sides[2][LANES][16];
    static unsigned given;
    unsigned side = given++ / LANES % 2;
    memcpy(sides[side][stand_in_lane()], mine, 16);
    machine->sync_warp();
    return sides[side];
}

static void run_thread(emulated_machine *m, void **arguments) {
    const unsigned place[] = {m->block.x, m->block.y, m->block.z, m->grid.x,
                              m->grid.y,  m->grid.z,  m->thread.x};
    machine = m;
    ((const code *)arguments[0])->entry(arguments[1], m->shared, place);
}

void run_kernel(object *pipeline, const void *arguments, size3 grid, size3 threads) {
    const code *p = expect(pipeline, &pipeline_class);
    const unsigned blocks[3] = {grid.x, grid.y, grid.z};
    void *both[] = {pipeline, (void *)arguments};
    REQUIRE(emulate_grid(run_thread, both, blocks, threads.x, p->shared_bytes) == 0,
            "a kernel failed");
}
