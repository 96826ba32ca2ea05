/* compiler.c: a stand-in for NVRTC and hiprtc that builds a kernel for the host with g++. NVIDIA's
 * instructions come from this folder's nvidia*.cuh in place of the real ones, and AMD's from
 * amdgcn.h. With EMULATED_HOLLOW it gives at once what the stand-in device takes for real machine
 * code, and skips. EMULATED_FIND and EMULATED_REPLACE plant a fault in the kernels' text. */
#include <dlfcn.h>
#include <ftw.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "emulator.h"
#include "runtime.h"

enum { FAILED = 6, PATH_BYTES = 2 * EMULATOR_PATH_BYTES };

#define MACHINE_CODE "\177ELF"

typedef struct program {
    bool hollow, amd;
    char folder[EMULATOR_PATH_BYTES];
} program;

static FILE *open_in(const program *p, const char *name, const char *mode) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", p->folder, name);
    return fopen(path, mode);
}

static int write_text(const program *p, const char *name, const char *text, const char *tail) {
    FILE *file = open_in(p, name, "w");
    if (!file) return FAILED;
    const char *right = getenv("EMULATED_FIND"), *wrong = getenv("EMULATED_REPLACE");
    const char *fault = right && wrong ? strstr(text, right) : NULL;
    if (fault) {
        fprintf(file, "%.*s%s", (int)(fault - text), text, wrong);
        text = fault + strlen(right);
    }
    fprintf(file, "%s%s", text, tail);
    return fclose(file) ? FAILED : 0;
}

/* Returns the file's size, and copies it to dst if that is given. */
static size_t read_file(const program *p, const char *name, char *dst) {
    FILE *file = open_in(p, name, "rb");
    if (!file) return 0;
    size_t bytes = fseek(file, 0, SEEK_END) ? 0 : (size_t)ftell(file);
    if (dst) bytes = fseek(file, 0, SEEK_SET) ? 0 : fread(dst, 1, bytes, file);
    fclose(file);
    return bytes;
}

/* No real version, so that cached code is never taken for a real compiler's. */
static int get_version(int *major, int *minor) {
    *major = *minor = 0;
    return 0;
}

static int create(void **out, const char *source, const char *name, int n_headers,
                  const char *const *headers, const char *const *header_names) {
    (void)name;
    program *p = *out = malloc(sizeof *p);
    if (!p) return FAILED;
    *p = (program){getenv("EMULATED_HOLLOW") != NULL, !strstr(source, "#define AMD 0"), ""};
    emulator_temporary(p->folder);
    if (p->hollow) return 0;
    const char *include = strstr(source, "#include \"");
    char kernel[64], tail[96];
    if (!mkdtemp(p->folder) || !include || sscanf(include, "#include \"%63[a-z_]", kernel) != 1)
        return FAILED;
    snprintf(tail, sizeof tail, "EMULATE(%s)\n", kernel);
    int status = write_text(p, "main.cpp", source, tail);
    for (int i = 0; status == 0 && i < n_headers; i++)
        if (strcmp(header_names[i], "nvidia.cuh") != 0 &&
            strcmp(header_names[i], "nvidia_hopper.cuh") != 0)
            status = write_text(p, header_names[i], headers[i], "");
    return status;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static int destroy(void **handle) {
    program *p = *handle;
    if (!p->hollow) nftw(p->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    free(p);
    return 0;
}

static int compile(void *handle, int n_options, const char *const *options) {
    const program *p = handle;
    (void)n_options, (void)options;
    if (p->hollow) return 0;
    char command[1024];
    snprintf(command, sizeof command,
             "cd '%s' && g++ -std=c++17 -O1 -march=native -w -fPIC -shared -fvisibility=hidden "
             "-fno-strict-aliasing -ffp-contract=off -fno-gnu-unique -fno-exceptions "
             "-fno-asynchronous-unwind-tables -pipe -nodefaultlibs -I. -I'%s' %s main.cpp -o "
             "kernel.so 2>log",
             p->folder, EMULATOR_SOURCES, p->amd ? "-include amdgcn.h" : "");
    return system(command) ? FAILED : 0;
}

static int log_size(void *handle, size_t *bytes) {
    const program *p = handle;
    *bytes = read_file(p, "log", NULL) + 1;
    return 0;
}

static int get_log(void *handle, char *log) {
    const program *p = handle;
    log[read_file(p, "log", log)] = '\0';
    return 0;
}

static int code_size(void *handle, size_t *bytes) {
    const program *p = handle;
    *bytes = sizeof(emulated_image) + read_file(p, "kernel.so", NULL);
    return 0;
}

static int get_code(void *handle, char *image) {
    const program *p = handle;
    if (p->hollow) {
        memset(image, 0, sizeof(emulated_image));
        memcpy(image, MACHINE_CODE, sizeof MACHINE_CODE);
        return 0;
    }
    emulated_image header = {EMULATOR_MAGIC, read_file(p, "kernel.so", image + sizeof header)};
    memcpy(image, &header, sizeof header);
    return 0;
}

int nvrtcGetSupportedArchs(int *architectures);
int nvrtcGetNumSupportedArchs(int *count);

/* A copy of this library knows the emulated chip, unless its path has EMULATED_OLD in it. */
int nvrtcGetSupportedArchs(int *architectures) {
    Dl_info own;
    const char *chip = getenv("EMULATED_CHIP"), *old = getenv("EMULATED_OLD");
    if (!dladdr(MACHINE_CODE, &own)) return FAILED;
    bool is_old = old && strstr(own.dli_fname, old);
    architectures[0] = 50;
    architectures[1] = is_old ? 52 : chip ? (int)strtol(chip + sizeof "sm", NULL, 10) : 89;
    return 0;
}

int nvrtcGetNumSupportedArchs(int *count) {
    *count = 2;
    return 0;
}

#define EXPORT(name, cuda, hip, parameters)            \
    int cuda parameters __attribute__((alias(#name))); \
    int hip parameters __attribute__((alias(#name)));
ZN_RTC_FUNCTIONS(EXPORT)
