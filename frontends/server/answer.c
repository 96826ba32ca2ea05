#include "answer.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

#include "routes.h"

srv_answer *srv_answer_create(srv_exchange *x, const srv_dialect *dialect, size_t size,
                              srv_fault *fault) {
    const zn_server_model *model;
    if (!srv_choose_model(x, &model, fault)) return NULL;
    srv_answer *answer = calloc(1, size);
    uint32_t bits[3];
    if (!answer || getentropy(bits, sizeof bits) != 0) {
        free(answer);
        (void)srv_out_of_memory(fault);
        return NULL;
    }
    answer->dialect = dialect;
    answer->x = x;
    answer->created = time(NULL);
    snprintf(answer->id, sizeof answer->id, "%08x%08x%08x", bits[0], bits[1], bits[2]);
    srv_task_init(&answer->task, model);
    return answer;
}

void srv_answer_destroy(srv_answer *answer) {
    srv_job_close(answer->job);
    free(answer->task.prompt.tokens.ids);
    free(answer);
}

typedef enum { WOKEN, SILENT, CLIENT_LEFT } wait_result;

/* Watches the socket too: a write would show much later, or never, that the client has gone. */
static wait_result wait_for_events(const srv_answer *answer, int timeout_ms) {
    struct pollfd watched[] = {{.fd = answer->x->socket, .events = POLLRDHUP},
                               {.fd = srv_job_signal(answer->job), .events = POLLIN}};
    int n_ready = poll(watched, SRV_COUNT(watched), timeout_ms);
    if (watched[0].revents || (n_ready < 0 && errno != EINTR)) return CLIENT_LEFT;
    return n_ready > 0 ? WOKEN : SILENT;
}

static srv_stream_state fill_stream(void *user, FILE *out) {
    srv_answer *answer = user;
    double heartbeat = zn_settings_real(answer->x->server->options->settings, ZN_SET_HEARTBEAT);
    wait_result result = answer->begun ? wait_for_events(answer, (int)(heartbeat * 1e3)) : SILENT;
    if (result == CLIENT_LEFT) return SRV_STREAM_BROKEN;
    srv_events events = {0};
    const srv_event filler = {.kind = answer->begun ? SRV_EVENT_SILENCE : SRV_EVENT_START};
    const srv_event *last = result == WOKEN ? srv_job_take(answer->job, &events) : NULL;
    answer->begun = true;
    bool written = true;
    for (const srv_event *e = result == WOKEN ? events.first : &filler; e && written; e = e->next)
        written = answer->dialect->write(answer, e, out);
    if (last && written) written = answer->dialect->write(answer, last, out);
    srv_events_free(&events);
    if (!written) return SRV_STREAM_BROKEN;
    return last ? SRV_STREAM_ENDED : SRV_STREAM_GOES_ON;
}

static void close_stream(void *user) {
    srv_answer_destroy(user);
}

static bool send_whole(srv_answer *answer, srv_fault *fault) {
    srv_events events = {0};
    const srv_event *last = NULL;
    while (!last && wait_for_events(answer, -1) != CLIENT_LEFT)
        last = srv_job_take(answer->job, &events);
    bool sent = false;
    if (!last)
        sent = srv_fail(fault, 499, "client_left", NULL,
                        "the connection was closed; keep both directions open until the reply");
    else if (last->kind == SRV_EVENT_FAULT)
        *fault = *last->fault;
    else
        sent = srv_respond_json(answer->x, 200,
                                answer->dialect->whole(answer, events.first, last->outcome), fault);
    srv_events_free(&events);
    return sent;
}

bool srv_answer_send(srv_answer *answer, srv_fault *fault) {
    answer->job = srv_job_submit(answer->x->server->worker, &answer->task, fault);
    if (answer->job && answer->streamed)
        return srv_respond_stream(answer->x, (srv_stream){fill_stream, close_stream, answer},
                                  fault);
    bool sent = answer->job && send_whole(answer, fault);
    srv_answer_destroy(answer);
    return sent;
}
