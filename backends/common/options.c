/* options.c: parses a module's integer settings. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "backend_common.h"

zn_status zn_option_integer(const char *module, const zn_option *option, int64_t min, int64_t max,
                            int64_t *out, zn_error *err) {
    char *end = NULL;
    errno = 0;
    long long number = strtoll(option->value, &end, 10);
    if (errno || end == option->value || *end || number < min || number > max)
        return zn_fail(err, ZN_BAD_ARGUMENT,
                       "%s.%s is '%s'; give a whole number from %" PRId64 " to %" PRId64, module,
                       option->key, option->value, min, max);
    *out = number;
    return ZN_OK;
}
