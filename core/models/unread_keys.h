/* unread_keys.h: the check that no hyperparameter of a file goes unheeded. Threads: any. */
#ifndef ZN_MODELS_UNREAD_KEYS_H
#define ZN_MODELS_UNREAD_KEYS_H

#include "models/hparams.h"

/* Call this once the architecture has read its keys. A key that it has not read must only describe
 * the model, or have a value that changes nothing. */
void zn_refuse_unread_keys(zn_keys *r, const zn_hparams *hp);

#endif
