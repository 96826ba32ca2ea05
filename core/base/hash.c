/* hash.c: chooses the random seed of hash.h's hashes. */
#include "base/hash.h"

#include <sys/random.h>

uint64_t zn_hash_secret;

__attribute__((constructor)) static void choose_secret(void) {
    if (getentropy(&zn_hash_secret, sizeof zn_hash_secret) != 0)
        zn_hash_secret = (uintptr_t)&zn_hash_secret; /* the loader chose this address at random */
}
