#version 460
// collect_misses.comp: waits for the host's answer to post_misses, and puts its results among those
// of the cached experts. A block takes one choice, and ends at once if that was a hit. After the
// deadline the results are NaN. Constants: COLUMNS, CHOICES.
#define ARGUMENTS COLLECT_MISSES_ARGUMENTS
#include "common.glsl"
#include "mailbox.glsl"

const uint EACH = CEIL_DIV(COLUMNS, THREADS), NAN_BITS = 0x7fc00000;
// Results that were written before the answer's number cannot lag it by so many readings.
const uint MOST_READINGS = 1000;

shared bool is_answered;

void main() {
    uint choice = gl_WorkGroupID.x, first = choice * COLUMNS + thread_id();
    if (choice >= count_at(n_rows) * CHOICES) return;
    if (Ints(choice_log).at[choice / CHOICES * log_stride + choice % CHOICES] >= 0) return;
    uint posted = Counters(progress).at[ZN_PROGRESS_POSTED];
    if (thread_id() == 0) {
        bool gave_up = Counters(progress).at[ZN_PROGRESS_GAVE_UP] != 0;
        uint turns = gave_up ? 0 : deadline_ms * turns_a_ms;
        is_answered = await_reply(reply, posted, turns, progress);
    }
    exchange_barrier();

    uint words[EACH];
    bool is_whole = false;
    for (uint reading = 0; is_answered && !is_whole && reading < MOST_READINGS; reading++) {
        UNROLLED(i, EACH) {
            words[i] = 0;
            if (thread_id() + i * THREADS < COLUMNS)
                words[i] = Mapped(host_results).at[first + i * THREADS];
        }
        uint sum = 0;
        if (thread_id() == 0) sum = posted - Mapped(reply).at[ZN_REPLY_CHECKSUMS + choice];
        UNROLLED(i, EACH) sum += ZN_MAIL_MIX(words[i]);
        is_whole = block_checksum(sum) == 0;
    }
    UNROLLED(i, EACH) {
        if (thread_id() + i * THREADS < COLUMNS)
            OutWords(result).at[first + i * THREADS] = is_whole ? words[i] : NAN_BITS;
    }
    if (is_whole || thread_id() != 0) return;
    Counters(progress).at[ZN_PROGRESS_GAVE_UP] = 1;
    Mapped(mailbox).at[ZN_MAIL_EXPIRED] = 1;
}
