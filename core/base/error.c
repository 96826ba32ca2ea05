/* error.c: adds context to an error message. */
#include "zinc_error.h"

void zn_error_prepend(zn_error *err, const char *format, ...) {
    if (!err) return;
    zn_error prefix;
    zn_error cause = *err;
    va_list args;
    va_start(args, format);
    vsnprintf(prefix.message, sizeof prefix.message, format, args);
    va_end(args);
    /* A long prefix, such as a path, must not push the cause out. */
    zn_error_set(err, "%.300s: %.720s", prefix.message, cause.message);
}
