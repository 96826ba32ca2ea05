/* Finds the GPUs on the PCI bus that no backend can use, and names the missing driver or
 * permission. */
#include "commands/check_drivers.h"

#include <glob.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "zinc_error.h"

enum { DISPLAY_CLASS = 0x03, AMD = 0x1002, INTEL = 0x8086, PATH_BYTES = 4096 };

/* These are the first releases of Mesa in which RADV has cooperative matrices for a generation. A
 * device's name ends with its chip's, as in "(RADV NAVI31)". Older generations have none. */
static const struct {
    const char *chip, *generation;
    long major, minor;
} matrix_releases[] = {
    {"GFX12", "RDNA4", 25, 1}, {"NAVI4", "RDNA4", 25, 1},   {"GFX11", "RDNA3", 23, 3},
    {"NAVI3", "RDNA3", 23, 3}, {"PHOENIX", "RDNA3", 23, 3}, {"STRIX", "RDNA3", 23, 3},
};

typedef struct {
    long id;
    const char *name, *other_name; /* either is in its devices' names */
    const char *kernel_drivers;    /* each between spaces */
    const char *kernel_remedy, *library_remedy;
} vendor;

static const vendor vendors[] = {
    {0x10de, "NVIDIA", "Tesla", " nvidia ", "install NVIDIA's driver, 525 or later, and restart",
     "see that nvidia-smi works, and in a container pass --gpus all"},
    {AMD, "AMD", "Radeon", " amdgpu ", "install its firmware and a newer kernel, and restart",
     "install mesa-vulkan-drivers and libvulkan1"},
    {INTEL, "Intel", "Arc", " i915 xe ", "install its firmware and a newer kernel, and restart",
     "install mesa-vulkan-drivers and libvulkan1"},
};

/* Returns the number in a file of sysfs, or the fallback. */
static long read_number(const char *folder, const char *name, long fallback) {
    char path[PATH_BYTES], line[32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "r");
    if (!file) return fallback;
    bool read = fgets(line, sizeof line, file) != NULL;
    fclose(file);
    return read ? strtol(line, NULL, 0) : fallback;
}

/* The caller frees the result with globfree. */
static glob_t find_paths(const char *root, const char *pattern) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s%s", root, pattern);
    glob_t found = {0};
    glob(path, 0, NULL, &found);
    return found;
}

typedef struct {
    unsigned count;
    bool driven;     /* one of them has a kernel driver that will do */
    char driver[64]; /* that one, or else any; empty for none */
} cards;

static cards find_cards(const glob_t *bus, const vendor *v) {
    cards found = {0};
    for (size_t i = 0; i < bus->gl_pathc; i++) {
        const char *device = bus->gl_pathv[i];
        if (read_number(device, "class", 0) >> 16 != DISPLAY_CLASS ||
            read_number(device, "vendor", 0) != v->id)
            continue;
        found.count++;
        char link[PATH_BYTES], target[PATH_BYTES] = "", word[sizeof found.driver + 2];
        snprintf(link, sizeof link, "%s/driver", device);
        if (found.driven || readlink(link, target, sizeof target - 1) < 0) continue;
        snprintf(found.driver, sizeof found.driver, "%.63s", basename(target));
        snprintf(word, sizeof word, " %s ", found.driver);
        found.driven = strstr(v->kernel_drivers, word) != NULL;
    }
    return found;
}

/* Returns a GPU that some backend can use: of that vendor, or for NULL any discrete one. */
static const zn_device_info *find_usable(const zn_backend_report *backends, size_t n,
                                         const vendor *v) {
    for (const zn_backend_report *b = backends; b < backends + n; b++) {
        for (uint32_t i = 0; b->status == ZN_OK && i < b->n_devices; i++) {
            const zn_device_info *d = &b->devices[i];
            if (d->device_class < (v ? ZN_DEVICE_INTEGRATED : ZN_DEVICE_DISCRETE)) continue;
            if (!v || strstr(d->name, v->name) || strstr(d->name, v->other_name)) return d;
        }
    }
    return NULL;
}

/* Returns NULL if a render node can be opened. */
static const char *render_node_fault(const char *root) {
    glob_t nodes = find_paths(root, "/dev/dri/renderD*");
    const char *fault = nodes.gl_pathc ? "this user cannot open /dev/dri/renderD*; join the group "
                                         "render, and log in again"
                                       : "there is no /dev/dri/renderD*; in a container, pass "
                                         "--device /dev/dri";
    for (size_t i = 0; i < nodes.gl_pathc; i++)
        if (access(nodes.gl_pathv[i], R_OK | W_OK) == 0) fault = NULL;
    globfree(&nodes);
    return fault;
}

static void advise_on_mesa(cli_findings *f, const zn_device_info *device) {
    const char *version = strstr(device->driver, "Mesa ");
    if (!version) return;
    version += strlen("Mesa ");
    char *dot = NULL;
    long major = strtol(version, &dot, 10), minor = *dot == '.' ? strtol(dot + 1, NULL, 10) : 0;
    for (size_t i = 0; i < ZN_COUNT(matrix_releases); i++) {
        long least_major = matrix_releases[i].major, least_minor = matrix_releases[i].minor;
        if (!strstr(device->name, matrix_releases[i].chip) || major > least_major ||
            (major == least_major && minor >= least_minor))
            continue;
        cli_record(f, CLI_WARN, "Mesa",
                   "%s has no cooperative matrices for %s, so prompts are slower; update it to "
                   "%ld.%ld or later, from your distribution's backports if need be",
                   version, matrix_releases[i].generation, least_major, least_minor);
        return;
    }
    cli_record(f, CLI_OK, "Mesa", "%s", version);
}

static void advise_on_amd(cli_findings *f, const char *root, const zn_device_info *device) {
    advise_on_mesa(f, device);
    const char *perftest = getenv("RADV_PERFTEST");
    cli_record(f, CLI_OK, "RADV_PERFTEST", "%s; zinc does not need it",
               perftest ? perftest : "unset");
    long ras = read_number(root, "sys/module/amdgpu/parameters/ras_enable", 0);
    if (ras != 0)
        cli_record(f, CLI_OK, "GECC (RAS)",
                   "ras_enable is %ld; on a card with ECC, amdgpu.ras_enable=0 trades that "
                   "protection for some memory and bandwidth",
                   ras);
}

static void check_vendor(cli_findings *f, const char *root, const vendor *v, const cards *found,
                         const zn_backend_report *backends, size_t n) {
    char label[32];
    snprintf(label, sizeof label, "%s GPU", v->name);
    const zn_device_info *device = find_usable(backends, n, v);
    /* A processor's own graphics are no loss beside a card that works. */
    cli_grade unused = find_usable(backends, n, NULL) ? CLI_SKIP : CLI_WARN;
    const char *fault = v->id == AMD || v->id == INTEL ? render_node_fault(root) : NULL;
    if (device)
        cli_record(f, CLI_OK, label, "usable, through %s", device->driver);
    else if (!found->driven)
        cli_record(f, unused, label, "its kernel driver is %s; %s",
                   *found->driver ? found->driver : "missing", v->kernel_remedy);
    else if (fault)
        cli_record(f, unused, label, "%s", fault);
    else
        cli_record(f, unused, label, "no backend can use it; %s, or see the modules' reasons",
                   v->library_remedy);
    if (device && v->id == AMD) advise_on_amd(f, root, device);
}

/* WSL2 hides the card behind /dev/dxg. Returns whether this is WSL2 and no backend has a GPU. */
static bool check_wsl(cli_findings *f, const char *root, const zn_backend_report *backends,
                      size_t n) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s/dev/dxg", root);
    if (access(path, F_OK) != 0 || find_usable(backends, n, NULL)) return false;
    cli_record(f, CLI_WARN, "WSL2",
               "its Vulkan is 1.2, and zinc needs 1.3. An NVIDIA card works through CUDA, with "
               "NVIDIA's driver in Windows and `pip install nvidia-cuda-nvrtc` here; with another, "
               "zinc uses the CPU");
    return true;
}

void cli_check_drivers(cli_findings *f, const char *root, const zn_backend_report *backends,
                       size_t n_backends) {
    glob_t bus = find_paths(root, "/sys/bus/pci/devices/*");
    bool any = check_wsl(f, root, backends, n_backends);
    for (const vendor *v = vendors; v < vendors + sizeof vendors / sizeof *vendors; v++) {
        cards found = find_cards(&bus, v);
        if (found.count == 0 && !find_usable(backends, n_backends, v)) continue;
        any = true;
        check_vendor(f, root, v, &found, backends, n_backends);
    }
    if (!any) cli_record(f, CLI_SKIP, "GPU", "the PCI bus shows none from NVIDIA, AMD or Intel");
    globfree(&bus);
}
