/* shaders.c: the kernels' SPIR-V, embedded or from a folder. A driver may crash on invalid SPIR-V,
 * so what comes from disk goes through SPIRV-Tools' validator first. */
#include <errno.h>
#include <limits.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "context.h"

/* The build embeds these. */
extern const char *const zn_vk_spirv_names[], *const zn_vk_spirv_texts[];
extern const unsigned long zn_vk_spirv_sizes[];
extern const int zn_vk_spirv_count;

enum { LARGEST_FILE = 64 << 20 };

typedef struct code {
    uint32_t *words; /* owned; NULL for none */
    size_t bytes;
} code;

static zn_status read_embedded(const char *name, code *out, zn_error *err) {
    for (int i = 0; i < zn_vk_spirv_count; i++) {
        if (strcmp(zn_vk_spirv_names[i], name) != 0) continue;
        *out = (code){malloc(zn_vk_spirv_sizes[i]), zn_vk_spirv_sizes[i]};
        if (!out->words) return zn_module_out_of_memory(err);
        memcpy(out->words, zn_vk_spirv_texts[i], out->bytes);
        break;
    }
    return ZN_OK;
}

/* Returns spirv-val's wait status, or -1 if it did not run. */
static int run_validator(FILE *input, FILE *output) {
    char *const arguments[] = {"spirv-val", "--target-env", "vulkan1.3", "-", NULL};
    posix_spawn_file_actions_t actions;
    if (posix_spawn_file_actions_init(&actions) != 0) return -1;
    posix_spawn_file_actions_adddup2(&actions, fileno(input), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fileno(output), STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fileno(output), STDERR_FILENO);
    pid_t child = 0;
    int status = -1;
    if (posix_spawnp(&child, arguments[0], &actions, NULL, arguments, environ) == 0)
        while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
        }
    posix_spawn_file_actions_destroy(&actions);
    return status;
}

/* Checks the bytes that were read rather than the file, which a compiler may be rewriting. */
static zn_status validate(const char *path, const code *spirv, zn_error *err) {
    FILE *input = tmpfile(), *output = tmpfile();
    int status = -1;
    char said[300] = "";
    if (input && output && fwrite(spirv->words, 1, spirv->bytes, input) == spirv->bytes &&
        fseek(input, 0, SEEK_SET) == 0)
        status = run_validator(input, output);
    if (status > 0 && fseek(output, 0, SEEK_SET) == 0 && fgets(said, sizeof said, output))
        said[strcspn(said, "\n")] = '\0';
    if (input) fclose(input);
    if (output) fclose(output);
    if (status == 0) return ZN_OK;
    if (status < 0)
        return zn_fail(err, ZN_NOT_FOUND,
                       "cannot run spirv-val to check %s; put SPIRV-Tools on the PATH, or unset "
                       "vulkan.kernel_dir",
                       path);
    return zn_fail(err, ZN_BAD_FILE, "%s is not valid SPIR-V (%s); compile it again, or remove it",
                   path, said);
}

static zn_status read_file(const zn_host *host, const char *folder, const char *name, code *out,
                           zn_error *err) {
    char path[PATH_MAX], line[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    struct stat file;
    if (stat(path, &file) != 0 && errno == ENOENT) return ZN_OK;
    FILE *stream = stat(path, &file) == 0 && S_ISREG(file.st_mode) ? fopen(path, "rbe") : NULL;
    if (!stream) return zn_fail(err, ZN_IO, "cannot read %s; check it, or remove it", path);
    size_t bytes = zn_min(file.st_size, LARGEST_FILE);
    out->words = malloc(bytes + 1);
    if (out->words) out->bytes = fread(out->words, 1, bytes, stream);
    fclose(stream);
    if (!out->words) return zn_module_out_of_memory(err);
    snprintf(line, sizeof line, "using %s", path);
    host->log(ZN_LOG_INFO, line);
    return validate(path, out, err);
}

/* Hashes the code with FNV-1a, for the pipeline cache's key. */
static uint64_t digest_of(const code *spirv) {
    uint64_t digest = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < spirv->bytes; i++)
        digest = (digest ^ ((const uint8_t *)spirv->words)[i]) * UINT64_C(0x100000001b3);
    return digest;
}

/* Prefers NAME_cooperative.spv where the device can run it. A kernel may have only that form. */
static zn_status open_shader(zn_gpu_context *c, zn_gpu_kernel_id id, const char *folder,
                             zn_error *err) {
    code spirv = {0};
    zn_status st = ZN_OK;
    for (int form = c->target.matrix.m > 0; st == ZN_OK && !spirv.words && form >= 0; form--) {
        char name[64];
        snprintf(name, sizeof name, "%s%s.spv", zn_gpu_kernel_name(id), form ? "_cooperative" : "");
        if (folder) st = read_file(c->api.host, folder, name, &spirv, err);
        if (st == ZN_OK && !spirv.words) st = read_embedded(name, &spirv, err);
    }
    if (st == ZN_OK && spirv.words)
        st = zn_vk_preserve_denormals(&c->chip, &spirv.words, &spirv.bytes, err);
    if (st == ZN_OK && spirv.words) {
        VkShaderModuleCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                         .codeSize = spirv.bytes,
                                         .pCode = spirv.words};
        c->shaders[id].digest = digest_of(&spirv);
        st = zn_vk_check(c->api.CreateShaderModule(c->device, &info, NULL, &c->shaders[id].module),
                         "loading a kernel", err);
    }
    free(spirv.words);
    return st;
}

zn_status zn_vk_shaders_open(zn_gpu_context *c, const char *folder, zn_error *err) {
    struct stat file;
    if (folder && (stat(folder, &file) != 0 || !S_ISDIR(file.st_mode)))
        return zn_fail(err, ZN_BAD_ARGUMENT, "%s is not a folder; correct vulkan.kernel_dir",
                       folder);
    VkPushConstantRange arguments = {VK_SHADER_STAGE_COMPUTE_BIT, 0, ZN_VK_PUSH_BYTES};
    VkPipelineLayoutCreateInfo layout = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                         .pushConstantRangeCount = 1,
                                         .pPushConstantRanges = &arguments};
    zn_status st = zn_vk_check(c->api.CreatePipelineLayout(c->device, &layout, NULL, &c->layout),
                               "loading the kernels", err);
    for (int id = 0; st == ZN_OK && id < ZN_GPU_KERNEL_COUNT; id++)
        st = open_shader(c, id, folder, err);
    return st;
}

void zn_vk_shaders_close(zn_gpu_context *c) {
    for (int id = 0; id < ZN_GPU_KERNEL_COUNT; id++)
        c->api.DestroyShaderModule(c->device, c->shaders[id].module, NULL);
    c->api.DestroyPipelineLayout(c->device, c->layout, NULL);
}
