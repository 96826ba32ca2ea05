/* anthropic.h: Anthropic's Messages API. request.c reads it, and reply.c writes it.
 * Threads: the connection's. */
#ifndef SRV_ANTHROPIC_H
#define SRV_ANTHROPIC_H

#include "request/answer.h"

extern const srv_dialect srv_anthropic_dialect;

json_t *srv_anthropic_fault(const srv_fault *fault);

#endif
