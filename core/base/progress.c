/* progress.c: shows a progress bar on a terminal's stderr. */
#include <stdbool.h>
#include <unistd.h>

#include "base/log_sink.h"
#include "zinc_escape.h"
#include "zinc_log.h"

#define ERASE_LINE "\r\033[K"
#define REFRESH_SECONDS 0.05

/* The lock of stderr guards these. ThreadSanitizer cannot see that lock, so they are atomic too. */
static _Atomic bool shown;
static _Atomic double shown_at;

void zn_progress_clear(void) {
    flockfile(stderr);
    if (shown) zn_log_sink_write(ERASE_LINE, strlen(ERASE_LINE));
    shown = false;
    funlockfile(stderr);
}

static void show_bar(const char *stage, uint64_t done, uint64_t total, const char *note) {
    static const char full[] = "########################";
    const int width = sizeof full - 1;
    char text[256], line[256] = ERASE_LINE;
    double fraction = total ? (double)done / (double)total : 0;
    if (total == 0)
        snprintf(text, sizeof text, "%.44s ...", stage);
    else
        snprintf(text, sizeof text, "%.44s [%-*.*s] %2d%%%s%s", stage, width,
                 (int)(fraction * width), full, (int)(fraction * 100), *note ? " " : "", note);
    zn_str rest = zn_str_of(text);
    size_t size = strlen(line);
    size += zn_escape(&rest, ZN_ESCAPE_LINE, line + size, sizeof line - size);
    zn_log_sink_write(line, size);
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
