/* machine_linux.c: reads the cores and the memory from /proc and /sys, within the limits of cgroups
 * v1 and v2. */
#include "machine.h"

#include <ctype.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LINE = 1024 };

/* A marker that starts with a letter is a key, and counts only at the start of a line. */
static const char *find_marker(const char *line, const char *marker) {
    const char *found = strstr(line, marker);
    return isalpha((unsigned char)*marker) && found != line ? NULL : found;
}

/* Copies what follows `marker` on the first line of FOLDER/NAME that has it. */
static bool read_after(const char *folder, const char *name, const char *marker, char rest[LINE]) {
    char path[PATH_MAX + LINE], line[LINE];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    const char *found = NULL;
    while (!found && fgets(line, sizeof line, file)) found = find_marker(line, marker);
    fclose(file);
    if (!found) return false;
    snprintf(rest, LINE, "%s", found + strlen(marker));
    rest[strcspn(rest, "\n")] = '\0';
    return true;
}

/* Returns false for a missing file, and for "max" and "-1", which mean no limit. */
static bool read_number(const char *folder, const char *name, const char *marker, uint64_t *out) {
    char text[LINE], *end = NULL;
    if (!read_after(folder, name, marker, text)) return false;
    long long number = strtoll(text, &end, 10);
    if (end == text || number < 0) return false;
    *out = (uint64_t)number;
    return true;
}

static void lower(uint64_t *value, uint64_t limit) {
    if (limit < *value) *value = limit;
}

typedef struct limits {
    uint64_t cores, available, total;
} limits;

typedef void limit_reader(const char *folder, limits *out);

static void read_cpu_limit(const char *folder, limits *out) {
    uint64_t quota = 0, period = 0;
    bool limited = (read_number(folder, "cpu.max", "", &quota) &&
                    read_number(folder, "cpu.max", " ", &period)) ||
                   (read_number(folder, "cpu.cfs_quota_us", "", &quota) &&
                    read_number(folder, "cpu.cfs_period_us", "", &period));
    /* Round down: a thread that is throttled while it holds work stalls the others. */
    if (limited && period) lower(&out->cores, quota / period);
}

static void read_memory_limit(const char *folder, limits *out) {
    static const struct {
        const char *limit, *usage, *cache[2];
    } versions[] = {
        {"memory.max", "memory.current", {"inactive_file ", "active_file "}},
        {"memory.limit_in_bytes",
         "memory.usage_in_bytes",
         {"total_inactive_file ", "total_active_file "}},
    };
    for (size_t v = 0; v < 2; v++) {
        uint64_t limit = 0, used = 0;
        if (!read_number(folder, versions[v].limit, "", &limit)) continue;
        read_number(folder, versions[v].usage, "", &used);
        /* Cached files count as used, but give way. */
        for (size_t i = 0; i < 2; i++) {
            uint64_t cached = 0;
            read_number(folder, "memory.stat", versions[v].cache[i], &cached);
            used -= cached < used ? cached : used;
        }
        lower(&out->total, limit);
        lower(&out->available, used < limit ? limit - used : 0);
    }
}

/* Reads the process's group in one hierarchy and every group above it. */
static void walk_groups(const char *root, const char *mount, const char *marker, limit_reader *read,
                        limits *out) {
    char group[LINE], folder[PATH_MAX];
    if (!read_after(root, "proc/self/cgroup", marker, group)) return;
    for (;;) {
        snprintf(folder, sizeof folder, "%s/sys/fs/cgroup%s%s", root, mount, group);
        read(folder, out);
        char *slash = strrchr(group, '/');
        if (!slash) return;
        *slash = '\0';
    }
}

/* Threads of one core share their first sibling. */
static uint32_t allowed_cores(const char *root) {
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return sysconf(_SC_NPROCESSORS_ONLN);
    CPU_ZERO(&cores);
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        char name[LINE];
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%u/topology/thread_siblings_list",
                 cpu);
        uint64_t first = cpu;
        read_number(root, name, "", &first);
        CPU_SET(first, &cores);
    }
    return CPU_COUNT(&cores);
}

uint32_t zn_machine_cores(const char *root) {
    limits found = {.cores = allowed_cores(root)};
    walk_groups(root, "", "0::", read_cpu_limit, &found);
    walk_groups(root, "/cpu", ":cpu:", read_cpu_limit, &found);
    walk_groups(root, "/cpu", ":cpu,cpuacct:", read_cpu_limit, &found);
    return found.cores ? found.cores : 1;
}

void zn_machine_memory(const char *root, uint64_t *available, uint64_t *total) {
    limits found = {.total = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
    uint64_t kib = 0;
    if (read_number(root, "proc/meminfo", "MemTotal:", &kib)) found.total = kib * 1024;
    found.available = found.total;
    if (read_number(root, "proc/meminfo", "MemAvailable:", &kib)) found.available = kib * 1024;
    walk_groups(root, "", "0::", read_memory_limit, &found);
    walk_groups(root, "/memory", ":memory:", read_memory_limit, &found);
    *available = found.available;
    *total = found.total;
}

void zn_machine_name(const char *root, char *name, size_t capacity) {
    char text[LINE];
    bool named = read_after(root, "proc/cpuinfo", "model name\t: ", text);
    snprintf(name, capacity, "%s", named ? text : "CPU");
}
