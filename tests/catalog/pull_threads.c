/* pull_threads NAME: uses the catalog as a server does. It cancels a pull at its first bytes, then
 * pulls on several threads while it lists, and prints what came of each. */
#include <pthread.h>
#include <stdlib.h>

#include "zinc_catalog.h"

enum { N_THREADS = 3 };

typedef struct job {
    const char *name;
    zn_catalog_entry entry;
    zn_status status;
} job;

static bool until_bytes_come(void *user, zn_pull_phase phase, uint64_t done, uint64_t total) {
    if (phase != ZN_PULL_DOWNLOADING || done == 0) return true;
    *(uint64_t *)user = total;
    return false;
}

static void *pull(void *user) {
    job *j = user;
    j->status = zn_catalog_pull(j->name, NULL, &j->entry, NULL);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    uint64_t total = 0;
    zn_catalog_entry entry, *entries;
    const zn_pull_options options = {.progress = until_bytes_come, .user = &total};
    if (zn_catalog_pull(argv[1], &options, &entry, NULL) == ZN_CANCELLED)
        printf("cancelled a pull of %llu bytes\n", (unsigned long long)total);

    job jobs[N_THREADS];
    pthread_t threads[N_THREADS];
    for (size_t i = 0; i < N_THREADS; i++) {
        jobs[i].name = argv[1];
        if (pthread_create(&threads[i], NULL, pull, &jobs[i]) != 0) return 1;
    }
    size_t count;
    zn_status listed = zn_catalog_list(&entries, &count, NULL);
    free(entries);
    for (size_t i = 0; i < N_THREADS; i++) {
        pthread_join(threads[i], NULL);
        puts(jobs[i].status == ZN_OK ? jobs[i].entry.path : "failed");
    }
    return listed != ZN_OK;
}
