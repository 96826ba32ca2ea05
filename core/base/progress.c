#include <stdbool.h>
#include <unistd.h>

#include "zinc_log.h"

#define ERASE_LINE "\r\033[K"
#define REDRAW_SECONDS 0.05

/* Guarded by stderr's lock. ThreadSanitizer cannot see that one, so they are atomic too. */
static _Atomic bool drawn;
static _Atomic double drawn_at;

void zn_progress_clear(void) {
    flockfile(stderr);
    if (drawn) fputs(ERASE_LINE, stderr);
    drawn = false;
    funlockfile(stderr);
}

static void draw(const char *stage, uint64_t done, uint64_t total, const char *note) {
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
    if (now - drawn_at >= REDRAW_SECONDS && zn_log_level() >= ZN_LOG_INFO) {
        drawn_at = now;
        drawn = isatty(STDERR_FILENO);
        if (drawn) draw(stage, done, total, note);
    }
    funlockfile(stderr);
}
