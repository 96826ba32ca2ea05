/* zinc_error.h: adds context to an error on its way up. zinc_status.h has zn_status and zn_fail. */
#ifndef ZINC_ERROR_H
#define ZINC_ERROR_H

#include "zinc_log.h" /* zn_out_of_memory */

#define ZN_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Turns the message into "PREFIX: message". Accepts a NULL err. */
ZN_PRINTF(2, 3) void zn_error_prepend(zn_error *err, const char *format, ...);

/* This is zn_error_prepend as an expression, whose value is `status`. */
#define zn_error_prefix(err, status, ...) (zn_error_prepend((err), __VA_ARGS__), (status))

#endif
