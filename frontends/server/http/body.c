/* Buffers and parses a request's body. While the budget has no room, the socket is not read, so TCP
 * holds the client back. */
#include "http/body.h"

#include <stdlib.h>
#include <string.h>

#include "memory_pressure.h"
#include "request/fields.h"
#include "zinc_json.h"

/* These estimates of a request's memory are from peaks measured with Qwen 3.5's template. While it
 * is read, its text and its values have copies in the JSON, the translation, the repair and the
 * template, and the tokenizer's merges take far more for a word of up to 1 MiB. */
enum { READ_BYTE_COST = 9, READ_VALUE_COST = 560, WORD_BYTE_COST = 50, MAX_WORD = 1 << 20 };
enum { KEPT_BYTE_COST = 3, KEPT_VALUE_COST = 240 };
#define TRIMMED_BODY (4 << 20)
#define POLL_SECONDS 0.05

static bool fits(const srv_body *body, uint64_t size, srv_fault *fault) {
    int64_t mib = zn_settings_integer(body->server->options->settings, ZN_SET_MAX_BODY_MIB);
    return size <= (uint64_t)mib << 20 ||
           srv_fail(fault, 413, "body_too_large", NULL,
                    "the body is over %d MiB; send less, or raise server.max_body_mib", (int)mib);
}

bool srv_body_announce(srv_body *body, uint64_t size, srv_fault *fault) {
    body->announced = size;
    return fits(body, size, fault);
}

static bool wait_for_budget(srv_body *body, uint64_t bytes, uint64_t size, srv_fault *fault) {
    srv_server *server = body->server;
    double deadline = zn_clock_seconds() + server->watchdog.patience;
    while (!srv_budget_raise(&server->budget, &body->charge, bytes, size, POLL_SECONDS)) {
        if (zn_has_hung_up(body->socket)) return srv_client_left(fault);
        if (server->draining) return srv_shutting_down(fault);
        if (zn_clock_seconds() > deadline)
            return srv_fail(fault, 429, "memory_full", NULL,
                            "other requests hold the memory for bodies; try again shortly");
    }
    return true;
}

/* The time spent waiting is not the client's. */
static bool charge(srv_body *body, uint64_t bytes, srv_fault *fault) {
    uint64_t more = bytes - body->charge.bytes;
    uint64_t size = body->announced > body->size ? body->announced : body->size;
    double left = srv_watch_pause(body->watch);
    bool charged = wait_for_budget(body, bytes, size, fault) &&
                   srv_memory_make_room(body->server, &body->charge, more, fault);
    srv_watch_resume(body->watch, left);
    return charged;
}

bool srv_body_append(srv_body *body, const char *data, size_t size, srv_fault *fault) {
    size_t end = body->size + size;
    if (!fits(body, end, fault)) return false;
    if (end > body->capacity) {
        size_t capacity = end * 3 / 2;
        if (end <= body->announced && body->announced < capacity) capacity = body->announced;
        if (!charge(body, capacity, fault)) return false;
        char *grown = realloc(body->bytes, capacity);
        if (!grown) return srv_out_of_memory(fault);
        body->bytes = grown;
        body->capacity = capacity;
    }
    memcpy(body->bytes + body->size, data, size);
    body->size = end;
    return true;
}

/* A call's arguments are JSON inside a string, and are parsed too. */
static uint64_t count_brackets(const srv_body *body) {
    uint64_t count = 0;
    for (size_t i = 0; i < body->size; i++) count += body->bytes[i] == '{' || body->bytes[i] == '[';
    return count < ZN_JSON_MAX_VALUES ? count : ZN_JSON_MAX_VALUES;
}

json_t *srv_body_parse(srv_body *body, srv_fault *fault) {
    body->n_values = zn_json_count_values(body->bytes, body->size);
    if (body->n_values > ZN_JSON_MAX_VALUES) body->n_values = 0; /* It will not be parsed. */
    uint64_t cost = READ_BYTE_COST * body->size + READ_VALUE_COST * body->n_values +
                    KEPT_VALUE_COST * count_brackets(body) +
                    WORD_BYTE_COST * (body->size < MAX_WORD ? body->size : MAX_WORD);
    json_t *value =
        charge(body, cost, fault) ? srv_parse_body(body->bytes, body->size, fault) : NULL;
    free(body->bytes);
    body->bytes = NULL;
    return value;
}

void srv_body_settle(srv_body *body) {
    srv_budget_lower(&body->server->budget, &body->charge,
                     KEPT_BYTE_COST * body->size + KEPT_VALUE_COST * body->n_values);
}

void srv_body_free(srv_body *body) {
    free(body->bytes);
    body->bytes = NULL;
    /* Each thread's heap would otherwise stay as large as its largest body made it. */
    if (body->charge.bytes > 0 && body->size > TRIMMED_BODY) zn_return_free_memory();
    srv_budget_lower(&body->server->budget, &body->charge, 0);
}
