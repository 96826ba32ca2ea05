// collect_misses.cu: waits for the host's answer to post_misses, and puts its results among those
// of the cached experts. A block takes one choice, and ends at once if that was a hit. After the
// deadline the results are NaN. Constants: COLUMNS, CHOICES.
#include "common.cuh"
#include "mailbox.def"

constexpr int BATCH = 8;

// A turn takes over 100 ns, so the count ends the loop in time even if the clock stands still.
DEVICE bool await_answer(volatile u32 *mailbox, u32 *progress, u32 deadline_ms) {
    u32 posted = load_fresh(progress + ZN_PROGRESS_POSTED);
    u64 start = nanoseconds(), limit = deadline_ms * 1000000ull;
    if (load_fresh(progress + ZN_PROGRESS_GAVE_UP)) limit = 0;
    for (u64 turn = 0; turn < limit / 100 && nanoseconds() - start < limit; turn++)
        if (mailbox[ZN_MAIL_ANSWERED] == posted) return true;
    // Another program may have had the GPU all this time.
    if (limit && mailbox[ZN_MAIL_ANSWERED] == posted) return true;
    progress[ZN_PROGRESS_GAVE_UP] = 1;
    mailbox[ZN_MAIL_EXPIRED] = 1;
    return false;
}

KERNEL(1)
collect_misses(PARAMETERS(COLLECT_MISSES_ARGUMENTS)) {
    int choice = blockIdx.x, n_choices = *n_rows * CHOICES;
    begin_kernel();
    if (choice >= n_choices ||
        load_fresh(choice_log + choice / CHOICES * log_stride + choice % CHOICES) >= 0)
        return;
    __shared__ bool is_answered;
    if (thread_id() == 0) {
        is_answered = await_answer(mailbox, progress, deadline_ms);
        __threadfence_system();
    }
    __syncthreads();
    // A batch of loads crosses the bus together.
    for (int first = thread_id(); first < COLUMNS; first += BATCH * THREADS) {
        float values[BATCH];
        UNROLL for (int i = 0; i < BATCH; i++) {
            int column = first + i * THREADS;
            values[i] = __uint_as_float(0x7fc00000u);
            if (is_answered && column < COLUMNS)
                values[i] = host_results[choice * COLUMNS + column];
        }
        UNROLL for (int i = 0; i < BATCH; i++) {
            int column = first + i * THREADS;
            if (column < COLUMNS) result[choice * COLUMNS + column] = values[i];
        }
    }
}
