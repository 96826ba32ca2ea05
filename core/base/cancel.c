/* cancel.c: keeps each thread's test for cooperative cancellation. */
#include "zinc_cancel.h"

static _Thread_local bool (*own_test)(const void *user);
static _Thread_local const void *own_user;

void zn_cancel_when(bool (*test)(const void *user), const void *user) {
    own_test = test;
    own_user = user;
}

bool zn_is_cancelled(void) {
    return own_test && own_test(own_user);
}
