/* anthropic.h: Anthropic's messages. anthropic_request.c reads, anthropic_reply.c writes.
 * Threads: the connection's. */
#ifndef SRV_ANTHROPIC_H
#define SRV_ANTHROPIC_H

#include "request/answer.h"

extern const srv_dialect srv_anthropic_dialect;

json_t *srv_anthropic_fault(const srv_fault *fault);

#endif
