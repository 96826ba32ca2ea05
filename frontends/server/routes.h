/* routes.h: the handlers that routes.c lists; see srv_route. */
#ifndef SRV_ROUTES_H
#define SRV_ROUTES_H

#include "http.h"

/* openai_request.c */
bool srv_chat_completions(srv_exchange *x, srv_fault *fault);
bool srv_completions(srv_exchange *x, srv_fault *fault);
/* The same, but it streams unless told not to. */
bool srv_generate(srv_exchange *x, srv_fault *fault);

/* anthropic_request.c */
bool srv_messages(srv_exchange *x, srv_fault *fault);
bool srv_count_tokens(srv_exchange *x, srv_fault *fault);

/* responses_request.c */
bool srv_responses(srv_exchange *x, srv_fault *fault);

/* info.c */
bool srv_health(srv_exchange *x, srv_fault *fault);
bool srv_capabilities(srv_exchange *x, srv_fault *fault);
bool srv_models(srv_exchange *x, srv_fault *fault);
#define SRV_MODEL_PATH "/v1/models/" /* and the name */
bool srv_model(srv_exchange *x, srv_fault *fault);

/* page.c */
bool srv_page(srv_exchange *x, srv_fault *fault);
#define SRV_PAGE_PATH "/page/" /* and a file's name */
bool srv_page_file(srv_exchange *x, srv_fault *fault);

/* tokens.c */
bool srv_tokenize(srv_exchange *x, srv_fault *fault);
bool srv_detokenize(srv_exchange *x, srv_fault *fault);

/* metrics.c */
bool srv_metrics(srv_exchange *x, srv_fault *fault);

bool srv_find_model(const zn_server_options *options, const char *name, const zn_server_model **out,
                    srv_fault *fault);
/* The model that the body's "model" names. */
bool srv_choose_model(const srv_exchange *x, const zn_server_model **out, srv_fault *fault);

#endif
