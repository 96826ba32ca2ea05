/* support.h: what the fuzzers share. Threads: libFuzzer's one. */
#ifndef FUZZ_SUPPORT_H
#define FUZZ_SUPPORT_H

#include <jansson.h>
#include <stdlib.h>

#include "zinc_chat.h"
#include "zinc_error.h"
#include "zinc_file.h"
#include "zinc_vision.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A property that does not hold is a finding. */
#define REQUIRE(holds) ((holds) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #holds))
_Noreturn void fuzz_fail(const char *file, int line, const char *claim);

/* Whether it succeeded. A failure must have a message, and no input may exhaust the memory.
 * With ZINC_FUZZ_REFUSALS set it prints the message, which shows a seed that gets nowhere. */
bool fuzz_succeeds(zn_status st, zn_error *err);

/* The folder for the files that a parser opens. A path lasts until the next call. */
const char *fuzz_path(const char *name);
/* The bytes, then so many zeros. Returns the path. */
const char *fuzz_write(const char *name, zn_str bytes, size_t n_zeros);
/* Writes a member of `files`: a string's bytes, or else its JSON. Without it, there is no file. */
void fuzz_write_member(const char *name, const json_t *files, const char *key);

/* Every value that was given is one that a flag would have been allowed. */
void fuzz_check_settings(const zn_settings *settings);

bool fuzz_is_utf8(zn_str text);
/* A number below n, from a stream that starts at any state. */
uint32_t fuzz_draw(uint64_t *state, uint32_t n);

/* The models that a fuzzer's seeds write, as model-0.gguf and on. Any number names one. */
typedef struct fuzz_model {
    zn_model *model;
    zn_codec *codec;
    zn_chat_template *template;
    zn_projector *projector;
} fuzz_model;

const fuzz_model *fuzz_model_at(uint64_t number);

#endif
