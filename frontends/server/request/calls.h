/* calls.h: repairs the tool calls in a conversation's history, and their results. Threads: any. */
#ifndef SRV_CALLS_H
#define SRV_CALLS_H

#include "request/task.h"

/* Gives each call of messages[index] an id, and its arguments as an object. These share an
 * allowance of JSON values. */
bool srv_settle_calls(json_t *message, size_t index, size_t *values_left, srv_fault *fault);
/* Moves results ahead of whatever came between them and their calls, unless that was an answer.
 * False when out of memory. */
bool srv_gather_results(json_t *messages);
/* A result for the message's first call, which the caller owns. NULL when out of memory. */
json_t *srv_stand_in_result(const json_t *message, const char *text);
/* Puts each run of results in the order of their calls, each with its call's id and name. A result
 * of no call becomes a user's message. False when out of memory. */
bool srv_link_results(json_t *messages);

#endif
