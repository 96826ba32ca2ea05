/* Encodes pictures on a thread of their own, in order of arrival, and keeps the latest results. */
#include "engine/vision_worker.h"

#include <math.h>
#include <stdlib.h>

#include "engine/vision_encoder.h"
#include "zinc_cancel.h"
#include "zinc_error.h"
#include "zinc_memory.h"
#include "zinc_platform.h"

struct zn_encoding {
    zn_content_hash hash;
    zn_picture *picture; /* NULL once it has ended */
    atomic_uint n_holders;
    float *rows;
    size_t bytes;
    zn_status status;
    zn_error error;
    zn_encoding *next;
};

struct zn_vision_worker {
    const zn_projector *projector;
    const zn_settings *settings;
    zn_ledger *ledger;
    uint64_t cache_bytes;
    pthread_t thread;
    bool has_thread;
    zn_vision_encoder encoder; /* the thread's own */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    atomic_bool stopping;
    zn_encoding *list; /* from the oldest to the latest that was queued or released */
    const zn_encoding *running;
    zn_room room;
};

/* ---- The list, with the lock held ---- */

static zn_encoding **link_to(zn_vision_worker *w, const zn_encoding *e) {
    zn_encoding **link = &w->list;
    while (*link != e) link = &(*link)->next;
    return link;
}

static void discard(zn_encoding **link) {
    zn_encoding *e = *link;
    *link = e->next;
    zn_picture_release(e->picture);
    free(e->rows);
    free(e);
}

/* Of those that nobody holds, only the latest results stay. */
static void trim(zn_vision_worker *w, uint64_t most) {
    uint64_t bytes = 0;
    for (const zn_encoding *e = w->list; e; e = e->next)
        if (e->rows && e->n_holders == 0) bytes += e->bytes;
    for (zn_encoding **link = &w->list; *link;) {
        const zn_encoding *e = *link;
        if (e->n_holders > 0 || e == w->running || (e->rows && bytes <= most)) {
            link = &(*link)->next;
            continue;
        }
        if (e->rows) bytes -= e->bytes;
        discard(link);
    }
}

static void set_room(zn_vision_worker *w, zn_room room) {
    w->room = room;
    pthread_cond_broadcast(&w->changed);
}

/* ---- The thread ---- */

static zn_status load(zn_vision_worker *w, zn_error *err) {
    zn_memory_set crowded = 0;
    zn_status st =
        zn_vision_encoder_load(&w->encoder, w->projector, w->settings, w->ledger, &crowded, err);
    if (st == ZN_OK || !crowded) return st;
    pthread_mutex_lock(&w->lock);
    set_room(w, ZN_ROOM_WANTED);
    while (w->room == ZN_ROOM_WANTED && !w->stopping) pthread_cond_wait(&w->changed, &w->lock);
    pthread_mutex_unlock(&w->lock);
    if (w->stopping) return st;
    st = zn_vision_encoder_load(&w->encoder, w->projector, w->settings, w->ledger, NULL, err);
    zn_vision_worker_answer(w, ZN_ROOM_TAKEN);
    return st;
}

static bool is_unwanted(const void *worker) {
    const zn_vision_worker *w = worker;
    return w->stopping || w->running->n_holders == 0;
}

static zn_status encode(zn_vision_worker *w, const zn_picture *picture, float *rows,
                        zn_error *err) {
    zn_status st = w->encoder.graph ? ZN_OK : load(w, err);
    if (st != ZN_OK) return st;
    double started_at = zn_clock_seconds();
    zn_cancel_when(is_unwanted, w);
    st = zn_vision_encode(&w->encoder, picture, rows, err);
    zn_cancel_when(NULL, NULL);
    if (st == ZN_DEVICE_LOST) zn_vision_encoder_clear(&w->encoder);
    if (st == ZN_OK)
        zn_log(ZN_LOG_INFO, "vision", "encoded an image of %u x %u as %u tokens (%.0f ms)",
               picture->size.width, picture->size.height, picture->n_rows,
               1e3 * (zn_clock_seconds() - started_at));
    return st;
}

/* It needs the lock, but lets go of it meanwhile. One that was cancelled stays queued, in case it
 * has been asked for again. */
static void run(zn_vision_worker *w, zn_encoding *e) {
    w->running = e;
    pthread_mutex_unlock(&w->lock);
    zn_error error = {0};
    float *rows = zn_allocate_to_fill(e->bytes);
    zn_status st = rows ? encode(w, e->picture, rows, &error) : zn_out_of_memory(&error);
    pthread_mutex_lock(&w->lock);
    w->running = NULL;
    if (st == ZN_OK)
        e->rows = rows;
    else
        free(rows);
    if (st != ZN_CANCELLED) {
        e->status = st;
        e->error = error;
        zn_picture_release(e->picture);
        e->picture = NULL;
    }
    trim(w, w->cache_bytes);
    pthread_cond_broadcast(&w->changed);
}

static void *work(void *worker) {
    zn_vision_worker *w = worker;
    zn_host_cancel_when(&w->stopping);
    pthread_mutex_lock(&w->lock);
    while (!w->stopping) {
        zn_encoding *e = w->list;
        while (e && !e->picture) e = e->next;
        if (e)
            run(w, e);
        else
            pthread_cond_wait(&w->changed, &w->lock);
    }
    pthread_mutex_unlock(&w->lock);
    zn_vision_encoder_clear(&w->encoder);
    return NULL;
}

/* ---- What the engine calls ---- */

zn_status zn_vision_worker_create(const zn_projector *projector, const zn_settings *settings,
                                  zn_ledger *ledger, uint64_t cache_bytes, zn_vision_worker **out,
                                  zn_error *err) {
    zn_vision_worker *w = *out = malloc(sizeof *w);
    if (!w) return zn_out_of_memory(err);
    *w = (zn_vision_worker){projector, settings, ledger, cache_bytes,
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    zn_condition_init(&w->changed);
    return ZN_OK;
}

void zn_vision_worker_destroy(zn_vision_worker *w) {
    if (!w) return;
    pthread_mutex_lock(&w->lock);
    w->stopping = true;
    pthread_cond_broadcast(&w->changed);
    pthread_mutex_unlock(&w->lock);
    if (w->has_thread) pthread_join(w->thread, NULL);
    while (w->list) discard(&w->list);
    pthread_cond_destroy(&w->changed);
    free(w);
}

zn_status zn_encoding_hold(zn_vision_worker *w, zn_picture *picture, zn_encoding **out,
                           zn_error *err) {
    *out = NULL;
    if (!w->has_thread && zn_thread_start(&w->thread, work, w) != 0) return zn_out_of_memory(err);
    w->has_thread = true;
    pthread_mutex_lock(&w->lock);
    zn_encoding **link = &w->list;
    while (*link && ((*link)->status != ZN_OK ||
                     memcmp(&(*link)->hash, &picture->hash, sizeof picture->hash) != 0))
        link = &(*link)->next;
    if (!*link && (*link = calloc(1, sizeof **link)) != NULL) {
        zn_picture_hold(picture);
        (*link)->picture = picture;
        (*link)->hash = picture->hash;
        (*link)->bytes = sizeof(float) * picture->n_rows * w->projector->params.output_width;
        pthread_cond_broadcast(&w->changed);
    }
    *out = *link;
    if (*out) (*out)->n_holders++;
    pthread_mutex_unlock(&w->lock);
    return *out ? ZN_OK : zn_out_of_memory(err);
}

void zn_encoding_release(zn_vision_worker *w, zn_encoding *e) {
    if (!e) return;
    pthread_mutex_lock(&w->lock);
    if (--e->n_holders == 0) {
        *link_to(w, e) = e->next;
        e->next = NULL;
        *link_to(w, NULL) = e;
        trim(w, w->cache_bytes);
    }
    pthread_mutex_unlock(&w->lock);
}

zn_status zn_encoding_poll(zn_vision_worker *w, const zn_encoding *e, const float **rows,
                           zn_error *err) {
    pthread_mutex_lock(&w->lock);
    *rows = e->rows;
    zn_status st = e->status == ZN_OK ? ZN_OK : zn_fail(err, e->status, "%s", e->error.message);
    pthread_mutex_unlock(&w->lock);
    return st;
}

void zn_vision_worker_wait(zn_vision_worker *w, double seconds) {
    double whole, fraction = modf(zn_clock_seconds() + seconds, &whole);
    const struct timespec limit = {(time_t)whole, (long)(fraction * 1e9)};
    pthread_mutex_lock(&w->lock);
    zn_condition_wait_until(&w->changed, &w->lock, &limit);
    pthread_mutex_unlock(&w->lock);
}

void zn_vision_worker_forget(zn_vision_worker *w) {
    pthread_mutex_lock(&w->lock);
    trim(w, 0);
    pthread_mutex_unlock(&w->lock);
}

zn_room zn_vision_worker_room(zn_vision_worker *w) {
    pthread_mutex_lock(&w->lock);
    zn_room room = w->room;
    pthread_mutex_unlock(&w->lock);
    return room;
}

void zn_vision_worker_answer(zn_vision_worker *w, zn_room room) {
    pthread_mutex_lock(&w->lock);
    set_room(w, room);
    pthread_mutex_unlock(&w->lock);
}
