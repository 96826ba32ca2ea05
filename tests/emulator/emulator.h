/* emulator.h: what the stand-in driver, the stand-in compiler and a compiled kernel agree on. */
#ifndef ZN_EMULATOR_H
#define ZN_EMULATOR_H

#define EMULATOR_MAGIC "emulated"

/* The stand-in compiler's output: this, then a shared library. */
typedef struct emulated_image {
    char magic[8];
    unsigned long long bytes;
} emulated_image;

typedef struct emulated_index {
    unsigned x, y, z;
} emulated_index;

/* The thread that is running. */
typedef struct emulated_machine {
    emulated_index thread, block, grid;
    unsigned char *shared;
    /* Each returns when every live thread of the warp, or of the block, has called it. */
    void (*sync_warp)(void);
    void (*sync_block)(void);
    /* A whole warp that waits for another calls this, and the others run meanwhile. */
    void (*yield)(void);
} emulated_machine;

/* A kernel's library exports one as `emulated_entry`, and an int `emulated_argument_count`. */
typedef void emulated_function(emulated_machine *machine, void **arguments);

#ifndef __cplusplus
#include <stdio.h>
#include <stdlib.h>

enum { EMULATOR_PATH_BYTES = 256 };

/* A pattern for mkstemp or mkdtemp. */
static inline void emulator_temporary(char path[EMULATOR_PATH_BYTES]) {
    const char *folder = getenv("TMPDIR");
    snprintf(path, EMULATOR_PATH_BYTES, "%.200s/zinc-emulator-XXXXXX", folder ? folder : "/tmp");
}

/* Runs the blocks one after another, a thread at a time. Returns 0, or 1 after printing why not. */
int emulate_grid(emulated_function *function, void **arguments, const unsigned grid[3],
                 unsigned threads, unsigned shared_bytes);
#endif

#endif
