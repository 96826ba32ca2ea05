/* machine_macos.c: reads the cores and the memory from sysctl and Mach. It compiles and links for
 * macOS, and has never run there. */
#include <mach/mach.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/sysctl.h>

#include "machine.h"

static bool ask(const char *name, void *value, size_t size) {
    return sysctlbyname(name, value, &size, NULL, 0) == 0;
}

/* Level 0 has the fastest cores. A thread on one of the others would hold up every launch. */
uint32_t zn_machine_cores(const char *root) {
    (void)root;
    uint32_t cores = 0;
    if (!ask("hw.perflevel0.physicalcpu", &cores, sizeof cores))
        ask("hw.physicalcpu", &cores, sizeof cores);
    return cores ? cores : 1;
}

void zn_machine_memory(const char *root, uint64_t *available, uint64_t *total) {
    (void)root;
    *total = 0;
    ask("hw.memsize", total, sizeof *total);
    *available = *total;
    vm_statistics64_data_t pages;
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    mach_port_t host = mach_host_self();
    /* Cached files give way. Those that were read ahead are among the free pages too. */
    if (host_statistics64(host, HOST_VM_INFO64, (host_info64_t)&pages, &count) == KERN_SUCCESS)
        *available = ((uint64_t)pages.free_count + pages.external_page_count +
                      pages.purgeable_count - pages.speculative_count) *
                     vm_kernel_page_size;
    mach_port_deallocate(mach_task_self(), host);
}

void zn_machine_name(const char *root, char *name, size_t capacity) {
    (void)root;
    if (!ask("machdep.cpu.brand_string", name, capacity)) snprintf(name, capacity, "CPU");
}
