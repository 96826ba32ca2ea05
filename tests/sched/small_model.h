/* small_model.h: a random llama that runs thousands of steps a second on the scalar path. */
#ifndef TESTS_SMALL_MODEL_H
#define TESTS_SMALL_MODEL_H

#include "zinc_status.h"

#define SMALL_VOCAB 96

zn_status write_small_model(const char *path, zn_error *err);

#endif
