/* digest.c: computes SHA-256 digests with OpenSSL. */
#include "base/digest.h"

#include <openssl/evp.h>

zn_status zn_sha256(const void *data, size_t size, char hex[ZN_SHA256_HEX], zn_error *err) {
    unsigned char digest[ZN_SHA256_HEX / 2];
    if (!EVP_Digest(data, size, digest, NULL, EVP_sha256(), NULL))
        return zn_fail(err, ZN_FAILED,
                       "OpenSSL cannot compute a digest, as when memory is short; close other "
                       "programs, or check its configuration");
    for (size_t i = 0; i < sizeof digest; i++) snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return ZN_OK;
}
