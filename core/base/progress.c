/* progress.c: shows a progress bar on a terminal's stderr. */
#include <stdbool.h>
#include <unistd.h>

#include "zinc_log.h"

#define ERASE_LINE "\r\033[K"
#define REFRESH_SECONDS 0.05

/* The lock of stderr guards these. ThreadSanitizer cannot see that lock, so they are atomic too. */
static _Atomic bool shown;
static _Atomic double shown_at;

void zn_progress_clear(void) {
    flockfile(stderr);
    if (shown) fputs(ERASE_LINE, stderr);
    shown = false;
    funlockfile(stderr);
}

static void show_bar(const char *stage, uint64_t done, uint64_t total, const char *note) {
    static const char full[] = "########################";
    const int width = sizeof full - 1;
    if (total == 0) {
        fprintf(stderr, ERASE_LINE "%.44s ...", stage);
        return;
    }
    double fraction = (double)done / (double)total;
    fprintf(stderr, ERASE_LINE "%.44s [%-*.*s] %2d%%%s%s", stage, width, (int)(fraction * width),
            full, (int)(fraction * 100), *note ? " " : "", note);
}

void zn_progress(const char *stage, uint64_t done, uint64_t total) {
    zn_progress_noted(stage, done, total, "");
}

void zn_progress_noted(const char *stage, uint64_t done, uint64_t total, const char *note) {
    if (total > 0 && done >= total) {
        zn_progress_clear();
        return;
    }
    double now = zn_clock_seconds();
    flockfile(stderr);
    if (now - shown_at >= REFRESH_SECONDS && zn_log_level() >= ZN_LOG_INFO) {
        shown_at = now;
        shown = isatty(STDERR_FILENO);
        if (shown) show_bar(stage, done, total, note);
    }
    funlockfile(stderr);
}
