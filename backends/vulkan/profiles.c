/* profiles.c: default tuning for each vendor's GPUs. The NVIDIA profile was tuned on an H200. AMD's
 * and Intel's are sized by the register counts of Mesa's compilers, and have never been timed. */
#include "profiles.h"

#include <string.h>

#define NVIDIA_TUNING                                                        \
    "gemm_registers=176,skinny_tokens=16,prefill_width=512,codebook_kib=32," \
    "matvec_threads=512,matvec_blocks=2,matvec_ring_kib=40,"                 \
    "matvec_large_threads=1024,matvec_staged_units=128"

static const zn_vk_profile profiles[] = {
    /* These multiply f16 at half rate if the sums are f32. */
    {"GeForce", ZN_VK_NVIDIA, 0, 32, false, NVIDIA_TUNING ",gemm_half_sums=1", "GeForce"},
    {"NVIDIA", ZN_VK_NVIDIA, 0, 32, false, .tune = NVIDIA_TUNING},
    {"AMD RDNA", ZN_VK_AMD, 32, 32, false,
     .tune = "gemm_registers=112,skinny_tokens=16,prefill_subgroups=8,prefill_width=128,"
             "matvec_threads=256,matvec_blocks=2,matvec_ring_kib=24"},
    {"AMD GCN", ZN_VK_AMD, 64, 64, true,
     .tune = "gemm_registers=80,matvec_threads=256,matvec_blocks=2,matvec_ring_kib=24"},
    {"Intel Xe2", ZN_VK_INTEL, 16, 16, false,
     .tune = "few_registers=1,gemm_registers=56,gemm_direct=0,gemm_stages=1,"
             "prefill_subgroups=16,prefill_width=64,"
             "matvec_threads=512,matvec_blocks=2,matvec_ring_kib=40,matvec_large_threads=512"},
    /* With subgroups of 16, a lane would have only 64 registers. */
    {"Intel Xe", ZN_VK_INTEL, 8, 8, true,
     .tune = "few_registers=1,gemm_registers=72,"
             "matvec_threads=256,matvec_blocks=2,matvec_ring_kib=16"},
    {"software", ZN_VK_MESA, 0, 8, true,
     .tune = "gemm_registers=0,matvec_threads=128,matvec_blocks=1,matvec_ring_kib=8,"
             "matvec_large_threads=128,matvec_staged_units=4"},
    {"generic", 0, 0, 32, false,
     .tune = "gemm_registers=80,matvec_threads=256,matvec_blocks=2,matvec_ring_kib=24"},
};

/* Where cards share an id, this is the largest of them. */
static const struct {
    uint32_t vendor, device, processors;
    bool has_run;
} cards[] = {
    {ZN_VK_AMD, 0x7550, 64, false},     /* RX 9070 */
    {ZN_VK_AMD, 0x7551, 64, false},     /* AI PRO R9700 */
    {ZN_VK_AMD, 0x7590, 32, false},     /* RX 9060 XT */
    {ZN_VK_AMD, 0x744c, 96, false},     /* RX 7900 */
    {ZN_VK_AMD, 0x747e, 60, false},     /* RX 7800 XT, 7700 XT */
    {ZN_VK_AMD, 0x7480, 32, false},     /* RX 7600 */
    {ZN_VK_AMD, 0x1586, 40, false},     /* Strix Halo */
    {ZN_VK_INTEL, 0xe20b, 20, false},   /* Arc B580 */
    {ZN_VK_INTEL, 0xe20c, 18, false},   /* Arc B570 */
    {ZN_VK_INTEL, 0xe223, 32, false},   /* Arc Pro B70 */
    {ZN_VK_INTEL, 0xe222, 20, false},   /* Arc Pro B65 */
    {ZN_VK_INTEL, 0xe211, 20, false},   /* Arc Pro B60 */
    {ZN_VK_INTEL, 0xe212, 16, false},   /* Arc Pro B50 */
    {ZN_VK_NVIDIA, 0x2b85, 170, false}, /* RTX 5090 */
    {ZN_VK_NVIDIA, 0x2684, 128, false}, /* RTX 4090 */
    {ZN_VK_NVIDIA, 0x2330, 132, true},  /* H100 SXM */
    {ZN_VK_NVIDIA, 0x2335, 132, true},  /* H200 */
    {ZN_VK_MESA, 0, 4, true},           /* lavapipe */
};

enum { N_CARDS = sizeof cards / sizeof cards[0] };

const zn_vk_profile *zn_vk_profile_for(uint32_t vendor, uint32_t least_subgroup,
                                       const char *device_name) {
    const zn_vk_profile *p = profiles;
    while (p->vendor &&
           (p->vendor != vendor || (p->least_subgroup && p->least_subgroup != least_subgroup) ||
            (p->brand && !strstr(device_name, p->brand))))
        p++;
    return p;
}

static size_t find_card(uint32_t vendor, uint32_t device) {
    size_t i = 0;
    while (i < N_CARDS && (cards[i].vendor != vendor || cards[i].device != device)) i++;
    return i;
}

uint32_t zn_vk_known_processors(uint32_t vendor, uint32_t device) {
    size_t i = find_card(vendor, device);
    return i < N_CARDS ? cards[i].processors : 0;
}

bool zn_vk_has_run_on(uint32_t vendor, uint32_t device) {
    size_t i = find_card(vendor, device);
    return i < N_CARDS && cards[i].has_run;
}
