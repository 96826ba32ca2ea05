/* choice.h: from a name in a request to a model. Threads: any. */
#ifndef SRV_CHOICE_H
#define SRV_CHOICE_H

#include "http/http.h"

/* Finds the model that has this very name or id, which is not held. If the catalog knows it but it
 * is not installed, the fault is 404; if nothing knows it, 400. */
bool srv_find_named(srv_server *server, const char *name, srv_model **out, srv_fault *fault);
/* Finds the model that answers to the name, which may be a client's own or "". It is not held
 * either. */
bool srv_find_model(srv_server *server, const char *name, srv_model **out, srv_fault *fault);

/* Makes it the exchange's model, as srv_model_refresh gives it. It can do that once. */
bool srv_take_model(srv_exchange *x, srv_model *model, bool follows_path, srv_fault *fault);
/* Takes the model that answers to the body's "model". */
bool srv_choose_model(srv_exchange *x, srv_model **out, srv_fault *fault);

#endif
