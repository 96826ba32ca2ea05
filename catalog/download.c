#include "download.h"

#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/error.h"
#include "base/file.h"
#include "zinc_log.h"

enum {
    MAX_ATTEMPTS = 4, /* in a row that get no further */
    FIRST_PAUSE_MS = 250,
    LONGEST_PAUSE_S = 60,
    CONNECT_TIMEOUT_S = 20,
    STALL_TIMEOUT_S = 30,
};

typedef struct download {
    const zn_catalog_file *file;
    const zn_catalog_options *options;
    char url[ZN_PATH_MAX], partial[ZN_PATH_MAX], stage[128];

    /* Of the current attempt. */
    CURL *curl;
    FILE *stream;
    uint64_t resumed_at, have;
    bool started, too_long, may_retry;
    int write_errno;
    curl_off_t retry_after;
} download;

static bool keep_going(const zn_catalog_options *options, const char *stage, uint64_t done,
                       uint64_t total) {
    return !options->progress || options->progress(options->user, stage, done, total);
}

static zn_status cancelled(zn_error *err) {
    return zn_fail(err, ZN_CANCELLED, "stopped; run the command again to resume");
}

zn_status zn_catalog_pause(const zn_catalog_options *options, const char *stage, long milliseconds,
                           zn_error *err) {
    enum { SLICE_MS = 50 };
    for (; milliseconds > 0; milliseconds -= SLICE_MS) {
        if (!keep_going(options, stage, 0, 0)) return cancelled(err);
        nanosleep(&(struct timespec){.tv_nsec = SLICE_MS * 1000000L}, NULL);
    }
    return ZN_OK;
}

static long http_status(const download *d) {
    long status = 0;
    curl_easy_getinfo(d->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

static size_t on_data(char *data, size_t unit, size_t count, void *user) {
    download *d = user;
    size_t size = unit * count;
    /* A server that ignores the range sends the whole file. */
    bool restarts = !d->started && d->resumed_at && http_status(d) != 206;
    if (restarts) d->resumed_at = d->have = 0;
    d->started = true;
    d->too_long = size > d->file->size - d->have;
    if (d->too_long) return 0;
    if ((restarts && ftruncate(fileno(d->stream), 0) != 0) ||
        fwrite(data, 1, size, d->stream) != size) {
        d->write_errno = errno;
        return 0;
    }
    d->have += size;
    return size;
}

static int on_progress(void *user, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
                       curl_off_t up) {
    (void)down_total, (void)down, (void)up_total, (void)up;
    const download *d = user;
    return !keep_going(d->options, d->stage, d->have, d->file->size);
}

static CURLcode perform(download *d) {
    char range[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", d->have);
    CURL *curl = d->curl;
    curl_easy_setopt(curl, CURLOPT_URL, d->url);
    curl_easy_setopt(curl, CURLOPT_RANGE, d->have ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "zinc/" ZINC_VERSION);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)STALL_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, d);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, d);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    /* The curl program honours these, but the library does not. */
    const char *bundle = getenv("CURL_CA_BUNDLE");
    if (!bundle || !*bundle) bundle = getenv("SSL_CERT_FILE");
    if (bundle && *bundle) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    return curl_easy_perform(curl);
}

static zn_status refused(download *d, zn_error *err) {
    long status = http_status(d), redirects = 0;
    curl_easy_getinfo(d->curl, CURLINFO_REDIRECT_COUNT, &redirects);
    curl_easy_getinfo(d->curl, CURLINFO_RETRY_AFTER, &d->retry_after);
    bool busy = status == 408 || status == 429 || status >= 500;
    /* After a redirect, 403 may only mean that a signed address has expired. */
    d->may_retry = busy || status == 416 || (status == 403 && redirects > 0);
    if (status == 416) unlink(d->partial);
    const char *cause = status == 404 ? "has no such file" : "refused the request";
    return zn_fail(err, ZN_IO, "the server %s (HTTP %ld); %s", busy ? "is not available" : cause,
                   status, busy ? "try again later" : "check HF_ENDPOINT and any proxy");
}

static zn_status cannot_write(const char *path, int cause, zn_error *err) {
    return zn_fail(err, ZN_IO, "cannot write %.600s: %s; check the disk's space and permissions",
                   path, strerror(cause));
}

static zn_status judge(download *d, CURLcode result, zn_error *err) {
    if (d->write_errno) return cannot_write(d->partial, d->write_errno, err);
    if (result == CURLE_ABORTED_BY_CALLBACK) return cancelled(err);
    if (result == CURLE_HTTP_RETURNED_ERROR) return refused(d, err);
    /* With no stated length, a cut connection looks like the end. */
    if (result == CURLE_OK && d->have < d->file->size) result = CURLE_PARTIAL_FILE;
    if (result == CURLE_OK || d->too_long) return ZN_OK; /* for the digest to decide */
    d->may_retry = result != CURLE_UNSUPPORTED_PROTOCOL && result != CURLE_URL_MALFORMAT &&
                   result != CURLE_PEER_FAILED_VERIFICATION;
    return zn_fail(err, ZN_IO, "%s; check the network and HF_ENDPOINT, then run again to resume",
                   curl_easy_strerror(result));
}

static bool is_offline(void) {
    static const char *const truths[] = {"1", "on", "yes", "true"};
    const char *value = getenv("HF_HUB_OFFLINE");
    for (size_t i = 0; value && i < ZN_COUNT(truths); i++)
        if (strcasecmp(value, truths[i]) == 0) return true;
    return false;
}

static zn_status transfer(download *d, zn_error *err) {
    if (is_offline())
        return zn_fail(err, ZN_IO, "HF_HUB_OFFLINE forbids downloads; unset it and run again");
    d->stream = fopen(d->partial, "abe");
    if (!d->stream) return cannot_write(d->partial, errno, err);
    d->curl = curl_easy_init();
    CURLcode result = d->curl ? perform(d) : CURLE_FAILED_INIT;
    if (fclose(d->stream) != 0) d->write_errno = errno;
    zn_status st = judge(d, result, err);
    curl_easy_cleanup(d->curl);
    return st;
}

static bool has_digest(const char *path, const zn_catalog_file *file) {
    char sha256[ZN_SHA256_HEX];
    return zn_sha256_file(path, sha256, NULL) == ZN_OK && strcmp(sha256, file->sha256) == 0;
}

static zn_status attempt(download *d, zn_error *err) {
    struct stat info;
    d->resumed_at = d->have = stat(d->partial, &info) == 0 ? (uint64_t)info.st_size : 0;
    d->started = d->too_long = d->may_retry = false;
    d->retry_after = 0;
    zn_status st = d->have < d->file->size ? transfer(d, err) : ZN_OK;
    if (st != ZN_OK || has_digest(d->partial, d->file)) return st;
    unlink(d->partial);
    d->may_retry = d->resumed_at > 0; /* the fault may be in what was kept from before */
    return zn_fail(err, ZN_BAD_FILE,
                   "its SHA-256 digest is not the published one, so it was discarded; check "
                   "HF_ENDPOINT and any proxy, then try again");
}

static zn_status attempt_patiently(download *d, zn_error *err) {
    uint64_t furthest = 0;
    for (int failures = 1;; failures++) {
        zn_error cause;
        zn_status st = attempt(d, &cause);
        if (st == ZN_OK) return st;
        if (d->have > furthest) {
            furthest = d->have;
            failures = 1;
        }
        if (!d->may_retry || failures == MAX_ATTEMPTS || d->retry_after > LONGEST_PAUSE_S)
            return zn_fail(err, st, "%s", cause.message);
        zn_log(ZN_LOG_DEBUG, "catalog", "%s will be tried again: %s", d->file->name, cause.message);
        long pause = d->retry_after > 0 ? 1000 * d->retry_after : FIRST_PAUSE_MS << (failures - 1);
        st = zn_catalog_pause(d->options, "waiting to try again", pause, err);
        if (st != ZN_OK) return st;
    }
}

static zn_status file_url(const zn_catalog_entry *entry, const char *name, char url[ZN_PATH_MAX],
                          zn_error *err) {
    const char *endpoint = getenv("HF_ENDPOINT");
    if (!endpoint || !*endpoint) endpoint = "https://huggingface.co";
    size_t size = strlen(endpoint);
    while (size > 0 && endpoint[size - 1] == '/') size--;
    return zn_path_format(url, err, "%.*s/%s/resolve/%s/%s", (int)size, endpoint, entry->repository,
                          entry->revision, name);
}

zn_status zn_download(const zn_catalog_entry *entry, const zn_catalog_file *file,
                      const char *folder, const zn_catalog_options *options, zn_error *err) {
    download d = {.file = file, .options = options};
    char path[ZN_PATH_MAX];
    snprintf(d.stage, sizeof d.stage, "downloading %s", file->name);
    zn_status st = zn_path_format(path, err, "%s/%s", folder, file->name);
    if (st == ZN_OK && has_digest(path, file)) return ZN_OK;
    if (st == ZN_OK) st = zn_path_format(d.partial, err, "%s.partial", path);
    if (st == ZN_OK) st = file_url(entry, file->name, d.url, err);
    if (st == ZN_OK) st = attempt_patiently(&d, err);
    if (st == ZN_OK && rename(d.partial, path) != 0) st = cannot_write(path, errno, err);
    return st == ZN_OK ? ZN_OK : zn_error_prefix(err, st, "%s of %s", d.stage, entry->repository);
}
