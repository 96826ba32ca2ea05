/* digest.h: SHA-256, as lower-case hexadecimal. Threads: any. */
#ifndef ZN_BASE_DIGEST_H
#define ZN_BASE_DIGEST_H

#include <stddef.h>

#include "zinc_status.h"

#define ZN_SHA256_HEX 65 /* the size includes the NUL */

zn_status zn_sha256(const void *data, size_t size, char hex[ZN_SHA256_HEX], zn_error *err);

#endif
