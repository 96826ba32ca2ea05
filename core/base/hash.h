/* hash.h: seeded hashing against hash flooding, for tables whose keys come from a file or a
 * request. Each process hashes differently, so that nobody can choose keys that collide.
 * Threads: any. */
#ifndef ZN_BASE_HASH_H
#define ZN_BASE_HASH_H

#include <stdint.h>

#include "zinc_buffer.h"

/* The seed is set before main runs. */
extern uint64_t zn_hash_secret;

static inline uint64_t zn_hash_fold(uint64_t value) {
    __uint128_t product = (__uint128_t)value * UINT64_C(0x9E3779B97F4A7C15);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t zn_hash_word(uint64_t word) {
    return zn_hash_fold(zn_hash_fold(word ^ zn_hash_secret));
}

static inline uint32_t zn_hash(zn_str bytes) {
    uint64_t hash = zn_hash_fold(bytes.size ^ zn_hash_secret), word;
    size_t at = 0;
    for (; at + sizeof word <= bytes.size; at += sizeof word) {
        memcpy(&word, bytes.data + at, sizeof word);
        hash = zn_hash_fold(hash ^ word);
    }
    for (word = 0; at < bytes.size; at++) word = word << 8 | (uint8_t)bytes.data[at];
    return (uint32_t)zn_hash_word(hash ^ word);
}

#endif
