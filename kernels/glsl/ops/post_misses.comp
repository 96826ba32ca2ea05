#version 460
// post_misses.comp: logs a few rows' choices of experts, and posts those that the expert cache
// lacks to the host's mailbox, with their rows of input. The log has the complement of a missed id.
// One block does it all. Constants: COLUMNS, CHOICES, TOKENS (the most rows, up to 32).
#define ARGUMENTS POST_MISSES_ARGUMENTS
#include "common.glsl"
#include "mailbox.glsl"

const uint EACH = CEIL_DIV(COLUMNS, THREADS);

shared uint missed[TOKENS * CHOICES], missing_rows, posted;
shared bool host_is_behind;

uint post_word(uint place, uint word) {
    Mapped(mailbox).at[place] = word;
    return ZN_MAIL_HASH(word, place);
}

uint post_row(uint row) {
    uint words[EACH], sum = 0, first = row * COLUMNS + thread_id();
    UNROLLED(i, EACH) {
        if (thread_id() + i * THREADS < COLUMNS) words[i] = Words(x).at[first + i * THREADS];
    }
    UNROLLED(i, EACH) {
        if (thread_id() + i * THREADS >= COLUMNS) continue;
        Mapped(host_x).at[first + i * THREADS] = words[i];
        sum += ZN_MAIL_MIX(words[i]);
    }
    return sum;
}

void main() {
    uint rows = count_at(n_rows);
    if (thread_id() == 0) {
        missing_rows = 0;
        posted = Counters(progress).at[ZN_PROGRESS_POSTED];
        host_is_behind = Counters(progress).at[ZN_PROGRESS_GAVE_UP] != 0 &&
                         Mapped(mailbox).at[ZN_MAIL_ANSWERED] != posted;
    }
    barrier();
    for (uint i = thread_id(); i < rows * CHOICES; i += THREADS) {
        int expert = Ints(expert_ids).at[i];
        bool is_missing = Ints(expert_slots).at[expert] < 0;
        OutInts(choice_log).at[i / CHOICES * log_stride + i % CHOICES] =
            is_missing ? ~expert : expert;
        missed[i] = uint(is_missing ? expert : -1);
        if (is_missing)
            atomicOr(missing_rows, 1u << i / CHOICES, gl_ScopeWorkgroup, 0, gl_SemanticsRelaxed);
    }
    barrier();
    if (missing_rows == 0 || host_is_behind) return;

    uint sum = 0;
    for (uint row = 0; row < rows; row++)
        if ((missing_rows >> row & 1) != 0) sum += post_row(row);
    for (uint i = thread_id(); i < rows * CHOICES; i += THREADS)
        sum += post_word(ZN_MAIL_MISSES + i, missed[i]);
    if (thread_id() == 0)
        sum += post_word(ZN_MAIL_MIXTURE, mixture) + post_word(ZN_MAIL_ROWS, rows);
    sum = block_checksum(sum);
    if (thread_id() != 0) return;
    Mapped(mailbox).at[ZN_MAIL_CHECKSUM] = posted + 1 + sum;
    Mapped(mailbox).at[ZN_MAIL_POSTED] = posted + 1;
    Counters(progress).at[ZN_PROGRESS_POSTED] = posted + 1;
    Counters(progress).at[ZN_PROGRESS_GAVE_UP] = 0;
}
