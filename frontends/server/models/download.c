/* Pulls a model in the background, and reports its progress. */
#include "models/download.h"

#include <string.h>

#include "zinc_platform.h"

static bool note_progress(void *user, zn_pull_phase phase, uint64_t done, uint64_t total) {
    srv_downloader *d = user;
    pthread_mutex_lock(&d->lock);
    d->report.phase = phase;
    if (phase == ZN_PULL_DOWNLOADING) {
        d->report.done = done;
        d->report.total = total;
    }
    bool goes_on = !d->cancelled;
    pthread_mutex_unlock(&d->lock);
    return goes_on;
}

static void *pull(void *user) {
    srv_downloader *d = user;
    const char *name = d->report.name; /* which stays until this thread is joined */
    const zn_pull_options options = {.progress = note_progress, .user = d};
    zn_catalog_entry entry;
    zn_error error = {0};
    zn_status st = zn_catalog_pull(name, &options, &entry, &error);
    bool failed = st != ZN_OK && st != ZN_CANCELLED;
    if (failed)
        zn_log(ZN_LOG_ERROR, "server", "cannot pull %s: %s", name, error.message);
    else if (st == ZN_OK)
        zn_log(ZN_LOG_INFO, "server", "installed %s", entry.id);
    else
        zn_log(ZN_LOG_INFO, "server", "stopped pulling %s", name);
    pthread_mutex_lock(&d->lock);
    d->report.state = failed ? SRV_DOWNLOAD_FAILED : SRV_NO_DOWNLOAD;
    d->report.error = error;
    d->report.failed_at = zn_clock_seconds();
    pthread_cond_broadcast(&d->ended);
    pthread_mutex_unlock(&d->lock);
    return NULL;
}

static void clear_thread(srv_downloader *d) {
    if (d->joinable) pthread_join(d->thread, NULL);
    d->joinable = false;
}

static bool start(srv_downloader *d, const char *name, const zn_catalog_entry *entry,
                  srv_fault *fault) {
    clear_thread(d);
    d->cancelled = false;
    d->report = (srv_download_report){.state = SRV_DOWNLOADING,
                                      .entry = *entry,
                                      .phase = ZN_PULL_LISTING,
                                      .total = entry->size_bytes};
    snprintf(d->report.name, sizeof d->report.name, "%s", name);
    d->joinable = zn_thread_start(&d->thread, pull, d) == 0;
    if (d->joinable) return true;
    d->report.state = SRV_NO_DOWNLOAD;
    return srv_fail(fault, 503, "overloaded", NULL,
                    "the server is out of memory or of threads; try again shortly");
}

bool srv_download_start(srv_downloader *d, const char *name, const zn_catalog_entry *entry,
                        bool *under_way, srv_fault *fault) {
    pthread_mutex_lock(&d->lock);
    while (d->cancelled && d->report.state == SRV_DOWNLOADING)
        pthread_cond_wait(&d->ended, &d->lock);
    *under_way = d->report.state == SRV_DOWNLOADING;
    bool done;
    if (d->closed)
        done = srv_shutting_down(fault);
    else if (!*under_way)
        done = start(d, name, entry, fault);
    else
        done = strcmp(d->report.entry.id, entry->id) == 0 ||
               srv_fail(fault, 409, NULL, "model",
                        "%s is being downloaded, and the server pulls one model at a time; wait "
                        "for it, or cancel it",
                        d->report.entry.id);
    pthread_mutex_unlock(&d->lock);
    return done;
}

void srv_download_look(srv_downloader *d, srv_download_report *report) {
    pthread_mutex_lock(&d->lock);
    *report = d->report;
    pthread_mutex_unlock(&d->lock);
}

bool srv_download_cancel(srv_downloader *d, const char *id) {
    pthread_mutex_lock(&d->lock);
    bool found = false;
    while (d->report.state != SRV_NO_DOWNLOAD && strcmp(d->report.entry.id, id) == 0) {
        found = d->cancelled = true;
        if (d->report.state == SRV_DOWNLOADING)
            pthread_cond_wait(&d->ended, &d->lock);
        else
            d->report.state = SRV_NO_DOWNLOAD;
    }
    pthread_mutex_unlock(&d->lock);
    return found;
}

void srv_download_close(srv_downloader *d) {
    pthread_mutex_lock(&d->lock);
    d->closed = d->cancelled = true;
    pthread_mutex_unlock(&d->lock);
}

void srv_download_join(srv_downloader *d) {
    srv_download_close(d);
    clear_thread(d);
}
