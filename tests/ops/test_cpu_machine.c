/* Cores and memory, read from made-up /proc and /sys trees. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <ftw.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "machine.h"
#include "zinc_error.h"

static void put(const char *root, const char *name, const char *text) {
    char path[512];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static cpu_set_t allowed_cpus(void) {
    cpu_set_t allowed;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    return allowed;
}

static void test_limits(void **state) {
    (void)state;
    static const struct {
        const char *name;
        uint32_t cores; /* 0 for all */
        uint64_t available, total;
        const char *files[6][2];
    } cases[] = {
        {"no groups", 0, 3072000, 4096000, {{NULL}}},
        {"v2, unlimited",
         0,
         3072000,
         4096000,
         {{"proc/self/cgroup", "0::/a\n"},
          {"sys/fs/cgroup/a/cpu.max", "max 100000\n"},
          {"sys/fs/cgroup/a/memory.max", "max\n"}}},
        {"v2, limited above",
         1,
         1000 - (900 - 200 - 50),
         1000,
         {{"proc/self/cgroup", "0::/a/b\n"},
          {"sys/fs/cgroup/a/cpu.max", "150000 100000\n"},
          {"sys/fs/cgroup/a/memory.max", "1000\n"},
          {"sys/fs/cgroup/a/memory.current", "900\n"},
          {"sys/fs/cgroup/a/memory.stat", "anon 650\ninactive_file 200\nactive_file 50\n"}}},
        {"v1, in a container and over its limit",
         1,
         0,
         1000,
         {{"proc/self/cgroup", "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n"},
          {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n"},
          {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"},
          {"sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"},
          {"sys/fs/cgroup/memory/memory.usage_in_bytes", "1100\n"}}},
    };
    const cpu_set_t allowed = allowed_cpus();
    for (size_t i = 0; i < ZN_COUNT(cases); i++) {
        char root[] = "machine-XXXXXX";
        assert_non_null(mkdtemp(root));
        put(root, "proc/meminfo", "MemTotal: 4000 kB\nMemFree: 1 kB\nMemAvailable: 3000 kB\n");
        for (size_t f = 0; cases[i].files[f][0]; f++)
            put(root, cases[i].files[f][0], cases[i].files[f][1]);
        uint64_t available = 0, total = 0;
        zn_machine_memory(root, &available, &total);
        uint32_t cores = zn_machine_cores(root);
        nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
        if (cores != (cases[i].cores ? cases[i].cores : (uint32_t)CPU_COUNT(&allowed)) ||
            available != cases[i].available || total != cases[i].total)
            fail_msg("%s: %u cores, %zu of %zu bytes", cases[i].name, cores, (size_t)available,
                     (size_t)total);
    }
}

static void test_siblings_count_once(void **state) {
    (void)state;
    char root[] = "machine-XXXXXX", name[128];
    assert_non_null(mkdtemp(root));
    const cpu_set_t allowed = allowed_cpus();
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%u/topology/thread_siblings_list",
                 cpu);
        put(root, name, "0-1023\n");
    }
    uint32_t cores = zn_machine_cores(root);
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    assert_int_equal(cores, 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_limits),
        cmocka_unit_test(test_siblings_count_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
