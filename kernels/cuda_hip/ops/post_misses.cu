// post_misses.cu: logs a few rows' choices of experts, and posts those that the expert cache lacks
// to the host's mailbox, with their rows of input. The log has the complement of a missed id. One
// block does it all. Constants: COLUMNS, CHOICES, TOKENS (the most rows).
#include "common.cuh"
#include "mailbox.def"

KERNEL(1)
post_misses(PARAMETERS(POST_MISSES_ARGUMENTS)) {
    __shared__ int missed[TOKENS * CHOICES];
    __shared__ bool row_misses[TOKENS], any_misses, host_is_behind;
    if (thread_id() < TOKENS) row_misses[thread_id()] = any_misses = false;
    int rows = *n_rows;
    begin_kernel();
    __syncthreads();
    for (int i = thread_id(); i < rows * CHOICES; i += THREADS) {
        int expert = load_fresh(expert_ids + i);
        bool is_missing = load_fresh(expert_slots + expert) < 0;
        choice_log[i / CHOICES * log_stride + i % CHOICES] = is_missing ? ~expert : expert;
        missed[i] = is_missing ? expert : -1;
        if (is_missing) row_misses[i / CHOICES] = any_misses = true;
    }
    u32 posted = load_fresh(progress + ZN_PROGRESS_POSTED);
    if (thread_id() == THREADS - 1)
        host_is_behind =
            load_fresh(progress + ZN_PROGRESS_GAVE_UP) && mailbox[ZN_MAIL_ANSWERED] != posted;
    __syncthreads();
    if (!any_misses || host_is_behind) return;

    for (int row = 0; row < rows; row++) {
        if (!row_misses[row]) continue;
        for (int column = 4 * thread_id(); column < COLUMNS; column += 4 * THREADS)
            store_four<COLUMNS>(host_x + row * COLUMNS, column,
                                load_four<COLUMNS>(x + row * COLUMNS, column));
    }
    for (int i = thread_id(); i < rows * CHOICES; i += THREADS)
        mailbox[ZN_MAIL_MISSES + i] = missed[i];
    if (thread_id() == 0) mailbox[ZN_MAIL_MIXTURE] = mixture, mailbox[ZN_MAIL_ROWS] = rows;
    __threadfence_system();
    __syncthreads();
    if (thread_id() != 0) return;
    mailbox[ZN_MAIL_POSTED] = posted + 1;
    progress[ZN_PROGRESS_POSTED] = posted + 1;
    progress[ZN_PROGRESS_GAVE_UP] = 0;
}
