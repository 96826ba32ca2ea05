/* threads.c: runs a block's threads as coroutines. A warp runs until all its lanes reach a block
 * barrier, so a missing barrier shows as a wrong result, and always the same one. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "emulator.h"

enum { MAX_THREADS = 1024, STACK_BYTES = 64 << 10, LANES = 32 };
enum state { RUNNABLE, AT_WARP_BARRIER, AT_BLOCK_BARRIER, YIELDING, DONE, STATES };

/* For the compiler's own setjmp, which is several times as fast as the library's. */
typedef void *place[5];

typedef struct thread {
    place resume;
    enum state state;
    void *stack;
} thread;

static thread threads[MAX_THREADS];
static place scheduler;
static emulated_machine machine;
static emulated_function *kernel;
static void **kernel_arguments;

__attribute__((noinline)) static void go_to(place where) {
    __builtin_longjmp(where, 1);
}

/* Passes straight to the next lane where that is what the scheduler would do. */
static void suspend(enum state state) {
    thread *self = &threads[machine.thread.x];
    self->state = state;
    if (__builtin_setjmp(self->resume)) return;
    bool passes = (machine.thread.x + 1) % LANES != 0 && self[1].stack && self[1].state != DONE;
    machine.thread.x += passes;
    go_to(passes ? self[1].resume : scheduler);
}

static void sync_warp(void) {
    suspend(AT_WARP_BARRIER);
}

static void sync_block(void) {
    suspend(AT_BLOCK_BARRIER);
}

static void yield(void) {
    suspend(YIELDING);
}

/* A coroutine serves every block of every launch. */
static void serve(void) {
    for (;;) {
        kernel(&machine, kernel_arguments);
        suspend(DONE);
    }
}

static void start(thread *t) {
    ucontext_t context;
    getcontext(&context);
    t->stack = malloc(STACK_BYTES);
    context.uc_stack = (stack_t){.ss_sp = t->stack, .ss_size = STACK_BYTES};
    makecontext(&context, serve, 0);
    setcontext(&context);
}

static void resume(unsigned index) {
    machine.thread.x = index;
    if (__builtin_setjmp(scheduler)) return;
    if (!threads[index].stack) start(&threads[index]);
    go_to(threads[index].resume);
}

/* Returns how many lanes wait for other warps, or -1 if only some reached a warp instruction. */
static int run_warp(unsigned first) {
    for (;;) {
        int count[STATES] = {0};
        for (unsigned i = first; i < first + LANES; i++) {
            if (threads[i].state == DONE) continue;
            resume(i);
            i = machine.thread.x;
        }
        for (unsigned i = first; i < first + LANES; i++) count[threads[i].state]++;
        if (count[AT_WARP_BARRIER] == 0) return count[AT_BLOCK_BARRIER] + count[YIELDING];
        if (count[AT_WARP_BARRIER] != LANES) return -1;
    }
}

static int run_block(unsigned n_threads) {
    for (unsigned i = 0; i < n_threads; i++) threads[i].state = RUNNABLE;
    for (int waiting = 1; waiting;) {
        /* A block barrier holds while any warp has yet to reach it. */
        bool holds = false;
        for (unsigned first = 0; first < n_threads; first += LANES)
            holds |= threads[first].state == YIELDING;
        waiting = holds;
        for (unsigned first = 0; first < n_threads; first += LANES) {
            if (holds && threads[first].state != YIELDING) continue;
            int lanes = run_warp(first);
            if (lanes < 0) {
                fprintf(stderr, "emulator: warp %u diverged at a warp instruction\n",
                        first / LANES);
                return 1;
            }
            waiting += lanes;
        }
    }
    return 0;
}

int emulate_grid(emulated_function *function, void **arguments, const unsigned grid[3],
                 unsigned n_threads, unsigned shared_bytes) {
    kernel = function;
    kernel_arguments = arguments;
    machine = (emulated_machine){.grid = {grid[0], grid[1], grid[2]},
                                 .shared = malloc(shared_bytes + 1),
                                 .sync_warp = sync_warp,
                                 .sync_block = sync_block,
                                 .yield = yield};
    int failed = !machine.shared;
    for (unsigned i = 0; !failed && i < grid[0] * grid[1] * grid[2]; i++) {
        machine.block = (emulated_index){i % grid[0], i / grid[0] % grid[1], i / grid[0] / grid[1]};
        memset(machine.shared, 0xff, shared_bytes); /* NaN, as a half and as a float */
        failed = run_block(n_threads);
    }
    free(machine.shared);
    return failed;
}
