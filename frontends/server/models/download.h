/* download.h: one pull at a time, on a thread of its own. Threads: any. */
#ifndef SRV_DOWNLOAD_H
#define SRV_DOWNLOAD_H

#include <pthread.h>

#include "request/task.h"
#include "zinc_catalog.h"

/* A longer name has no id. */
#define SRV_PULL_NAME_MAX (2 * ZN_CATALOG_ID_MAX)

typedef enum { SRV_NO_DOWNLOAD, SRV_DOWNLOADING, SRV_DOWNLOAD_FAILED } srv_download_state;

/* The report is of the latest pull. One that succeeded or was cancelled is forgotten. */
typedef struct srv_download_report {
    srv_download_state state;
    char name[SRV_PULL_NAME_MAX]; /* as it was given, which a repository's id does not tell */
    zn_catalog_entry entry;       /* as it was before the pull */
    zn_pull_phase phase;
    uint64_t done, total; /* bytes of the download, in every phase */
    zn_error error;
    double failed_at; /* zn_clock_seconds */
} srv_download_report;

/* Start from SRV_DOWNLOADER_INIT. The rest is download.c's. */
typedef struct srv_downloader {
    pthread_mutex_t lock;
    pthread_cond_t ended;
    pthread_t thread;
    bool joinable, cancelled, closed;
    srv_download_report report;
} srv_downloader;

#define SRV_DOWNLOADER_INIT \
    { .lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER }

/* The entry is what zn_catalog_find gave for the name. *under_way tells that this very pull had
 * been started already. Another model's is a fault. */
bool srv_download_start(srv_downloader *downloader, const char *name, const zn_catalog_entry *entry,
                        bool *under_way, srv_fault *fault);
void srv_download_look(srv_downloader *downloader, srv_download_report *report);
/* Ends the pull of this id and waits for that, or forgets its failure. Returns whether it did
 * either. What has come is kept for the next pull. */
bool srv_download_cancel(srv_downloader *downloader, const char *id);
/* Cancels any pull, without waiting, and refuses further ones. */
void srv_download_close(srv_downloader *downloader);
/* Closes it and waits, once no other thread can call. */
void srv_download_join(srv_downloader *downloader);

#endif
