/* log.c: writes log lines to stderr, filtered by level. */
#include "zinc_log.h"

static uint32_t threshold = ZN_LOG_INFO;

void zn_log_set_level(uint32_t level) {
    threshold = level;
}

uint32_t zn_log_level(void) {
    return threshold;
}

void zn_log(uint32_t level, const char *scope, const char *format, ...) {
    static const char *const names[] = {"error", "error", "warning", "info", "debug"};
    if (level > threshold) return;
    flockfile(stderr);
    zn_progress_clear();
    fprintf(stderr, "%s(%s): ", names[level], scope);
    va_list args;
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    funlockfile(stderr);
}
