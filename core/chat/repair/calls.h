/* calls.h: repairs the tool calls in a conversation's history, and their results. A function that
 * returns a bool returns false when out of memory. Threads: any. */
#ifndef ZN_CHAT_REPAIR_CALLS_H
#define ZN_CHAT_REPAIR_CALLS_H

#include "zinc_json.h"

/* Gives each call of messages[index] an id, and its arguments as an object. The arguments share an
 * allowance of JSON values, which this reduces. */
zn_status zn_settle_calls(json_t *message, size_t index, size_t *values_left, zn_error *err);
/* Moves results ahead of whatever came between them and their calls, unless that was an answer. */
bool zn_gather_results(json_t *messages);
/* Returns a result for the message's first call, which the caller owns, or NULL when out of memory.
 */
json_t *zn_stand_in_result(const json_t *message, const char *text);
/* Puts each run of results in the order of their calls, each with its call's id and name. A result
 * that cannot be told to answer one of them becomes a user's message. */
bool zn_link_results(json_t *messages, json_t *warnings);

#endif
