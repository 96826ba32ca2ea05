/* The driver hints of zinc check, on made-up machines. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <ftw.h>
#include <stdlib.h>
#include <unistd.h>

#include "commands/check_drivers.h"
#include "zinc_error.h"
#include "zinc_file.h"

typedef struct {
    const char *name;
    const char *vendor, *pci_class, *kernel_driver; /* of the one card */
    bool has_render_node;
    const char *device, *driver; /* that a backend found, or NULL */
    const char *want;            /* a line, as "STATUS LABEL: MESSAGE" starts */
} machine;

static void put(const char *folder, const char *name, const char *text) {
    char path[ZN_PATH_MAX];
    assert_int_equal(zn_make_dirs(folder, NULL), ZN_OK);
    assert_int_equal(zn_path_format(path, NULL, "%s/%s", folder, name), ZN_OK);
    assert_int_equal(zn_file_write(path, text, strlen(text), NULL), ZN_OK);
}

static void build(const char *root, const machine *m) {
    char path[ZN_PATH_MAX], target[ZN_PATH_MAX];
    zn_path_format(path, NULL, "%s/dev/dri", root);
    if (m->has_render_node) put(path, "renderD128", "");
    zn_path_format(path, NULL, "%s/sys/bus/pci/devices/0000:03:00.0", root);
    put(path, "vendor", m->vendor);
    put(path, "class", m->pci_class);
    if (!m->kernel_driver) return;
    zn_path_format(path, NULL, "%s/dev", root);
    if (strcmp(m->kernel_driver, "dxgkrnl") == 0) put(path, "dxg", "");
    zn_path_format(path, NULL, "%s/sys/bus/pci/devices/0000:03:00.0/driver", root);
    zn_path_format(target, NULL, "../../drivers/%s", m->kernel_driver);
    assert_int_equal(symlink(target, path), 0);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static bool has_line(const json_t *checks, const char *start) {
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const char *status = "", *name = "", *message = "";
        json_unpack(json_array_get(checks, i), "{s:s, s:s, s:s}", "status", &status, "name", &name,
                    "message", &message);
        char line[1024];
        snprintf(line, sizeof line, "%s %s: %s", status, name, message);
        if (strncmp(line, start, strlen(start)) == 0) return true;
    }
    return false;
}

static void test_hints(void **state) {
    (void)state;
    static const machine machines[] = {
        {"a sound chip", "0x1002\n", "0x040300\n", .want = "skip GPU: the PCI bus shows none"},
        {"nouveau", "0x10de\n", "0x030000\n", "nouveau",
         .want = "warn NVIDIA GPU: its kernel driver is nouveau; install NVIDIA's"},
        {"no libcuda", "0x10de\n", "0x030200\n", "nvidia",
         .want = "warn NVIDIA GPU: no backend can use it; see that nvidia-smi works"},
        {"a working H100", "0x10de\n", "0x030200\n", "nvidia", false, "NVIDIA H100", "CUDA 13.0",
         "ok NVIDIA GPU: usable, through CUDA 13.0"},
        {"no firmware", "0x1002\n", "0x030000\n",
         .want = "warn AMD GPU: its kernel driver is missing"},
        {"a container", "0x1002\n", "0x030000\n", "amdgpu",
         .want = "warn AMD GPU: there is no /dev/dri/renderD*"},
        {"no Mesa", "0x8086\n", "0x030000\n", "xe", true,
         .want = "warn Intel GPU: no backend can use it; install mesa-vulkan-drivers"},
        {"RDNA3 on Debian 12", "0x1002\n", "0x030000\n", "amdgpu", true,
         "AMD Radeon RX 7900 XTX (RADV GFX1100)", "radv Mesa 22.3.6",
         "warn Mesa: 22.3.6 has no cooperative matrices for RDNA3, so prompts are slower; update "
         "it to 23.3"},
        {"RDNA3 on its first Mesa", "0x1002\n", "0x030000\n", "amdgpu", true,
         "AMD Radeon RX 7900 XTX (RADV NAVI31)", "radv Mesa 23.3.0", "ok Mesa: 23.3.0"},
        {"RDNA4 on Debian 13", "0x1002\n", "0x030000\n", "amdgpu", true,
         "AMD Radeon Graphics (RADV GFX1201)", "radv Mesa 25.0.7-2",
         "warn Mesa: 25.0.7-2 has no cooperative matrices for RDNA4, so prompts are slower; update "
         "it to 25.1"},
        {"RDNA4 on a new Mesa", "0x1002\n", "0x030000\n", "amdgpu", true,
         "AMD Radeon AI PRO R9700 (RADV GFX1201)", "radv Mesa 26.0.1", "ok Mesa: 26.0.1"},
        {"RDNA2, which has no matrices", "0x1002\n", "0x030000\n", "amdgpu", true,
         "AMD Radeon RX 6800 XT (RADV NAVI21)", "radv Mesa 22.3.6", "ok Mesa: 22.3.6"},
        {"WSL2", "0x1414\n", "0x030200\n", "dxgkrnl", .want = "warn WSL2: its Vulkan is 1.2"},
        {"WSL2 with CUDA", "0x1414\n", "0x030200\n", "dxgkrnl", false, "NVIDIA RTX 4090",
         "CUDA 13.0", "ok NVIDIA GPU: usable"},
        {"idle graphics beside a card", "0x8086\n", "0x030000\n", "i915", true, "NVIDIA RTX 4090",
         "CUDA 12.4", "skip Intel GPU: no backend can use it"},
    };
    for (const machine *m = machines; m < machines + ZN_COUNT(machines); m++) {
        char root[] = "/tmp/zinc-machine-XXXXXX";
        assert_non_null(mkdtemp(root));
        build(root, m);
        zn_backend_report backend = {.n_devices = m->device != NULL};
        backend.devices[0].device_class = ZN_DEVICE_DISCRETE;
        if (m->device) {
            snprintf(backend.devices[0].name, sizeof backend.devices[0].name, "%s", m->device);
            snprintf(backend.devices[0].driver, sizeof backend.devices[0].driver, "%s", m->driver);
        }
        cli_findings findings = {.checks = json_array()};
        cli_check_drivers(&findings, root, &backend, 1);
        nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
        if (!has_line(findings.checks, m->want))
            fail_msg("%s: %s", m->name, json_dumps(findings.checks, 0));
        json_decref(findings.checks);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_hints)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
