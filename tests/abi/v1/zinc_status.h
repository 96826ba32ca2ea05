/* zinc_status.h: how every call reports failure, in the core and across the module boundary. */
#ifndef ZINC_STATUS_H
#define ZINC_STATUS_H

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

/* Any other number counts as ZN_FAILED. */
typedef int32_t zn_status;
enum {
    ZN_OK = 0,
    ZN_FAILED = 1,       /* none of the causes below */
    ZN_BAD_ARGUMENT = 2, /* a caller's or user's value is wrong */
    ZN_BAD_FILE = 3,     /* truncated, corrupt or of another format */
    ZN_UNSUPPORTED = 4,  /* well formed, but not implemented */
    ZN_NOT_FOUND = 5,
    ZN_NO_MEMORY = 6, /* on the host or the device */
    ZN_IO = 7,
    ZN_TIMEOUT = 8,
    ZN_DEVICE_LOST = 9, /* permanent */
    ZN_CANCELLED = 10,
};

/* One line that names the cause and, where there is one, the remedy. The caller owns it. */
typedef struct zn_error {
    char message[1024];
} zn_error;

#if defined(__GNUC__)
#define ZN_PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))
#else
#define ZN_PRINTF(format_at, args_at)
#endif

/* Accepts a NULL err. */
ZN_PRINTF(2, 3) static inline void zn_error_set(zn_error *err, const char *format, ...) {
    if (!err) return;
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
}

/* Fills err and evaluates to status. A macro, so that static analysis sees the result. */
#define zn_fail(err, status, ...) (zn_error_set((err), __VA_ARGS__), (zn_status)(status))

#endif
