// What an NVIDIA GPU can do at best, for ceilings.py. Every kernel takes the same arguments.
typedef unsigned int u32;

extern "C" __global__ void read_memory(const uint4 *in, u32 *out, unsigned long long n) {
    unsigned long long stride = (unsigned long long)gridDim.x * blockDim.x;
    u32 seen = 0;
#pragma unroll 8
    for (unsigned long long i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += stride) {
        uint4 v = __ldcs(in + i);
        seen ^= v.x ^ v.y ^ v.z ^ v.w;
    }
    if (seen == 1) *out = seen;
}

// A warp makes 8n products of 16 x 16 by 16 x 8, in 8 chains.
extern "C" __global__ void f32_sums(const uint4 *in, u32 *out, unsigned long long n) {
    uint4 a = in[threadIdx.x];
    float c[8][4] = {}, total = 0;
    for (int step = 0; step < n; step++) {
#pragma unroll
        for (int i = 0; i < 8; i++)
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                         "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%4, %5}, {%0, %1, %2, %3};"
                         : "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
                         : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w));
    }
#pragma unroll
    for (int i = 0; i < 32; i++) total += c[i / 4][i % 4];
    if (total == 1) *out = 1;
}

extern "C" __global__ void f16_sums(const uint4 *in, u32 *out, unsigned long long n) {
    uint4 a = in[threadIdx.x];
    u32 c[8][2] = {}, total = 0;
    for (int step = 0; step < n; step++) {
#pragma unroll
        for (int i = 0; i < 8; i++)
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 "
                         "{%0, %1}, {%2, %3, %4, %5}, {%2, %3}, {%0, %1};"
                         : "+r"(c[i][0]), "+r"(c[i][1])
                         : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w));
    }
#pragma unroll
    for (int i = 0; i < 16; i++) total += c[i / 2][i % 2];
    if (total == 1) *out = 1;
}
