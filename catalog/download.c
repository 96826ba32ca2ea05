/* download.c: resumable downloads by HTTP range requests, verified by their checksums. */
#include "download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>

#include "hub_cache.h"
#include "names.h"
#include "zinc_error.h"
#include "zinc_file.h"
#include "zinc_log.h"

/* A CDN may refuse an open-ended request, or a very long range, for a file of hundreds of GB. */
enum { DIGEST_STEP = 8 << 20, MAX_RANGE = 1 << 30 };

/* ---- Checking ---- */

static zn_status digest_mapping(const zn_hub *hub, const zn_mapping *file, bool as_git_blob,
                                EVP_MD_CTX *context, char hex[65], zn_error *err) {
    char heading[32];
    int heading_size = snprintf(heading, sizeof heading, "blob %" PRIu64, file->size) + 1;
    bool works = EVP_DigestInit_ex(context, as_git_blob ? EVP_sha1() : EVP_sha256(), NULL) &&
                 (!as_git_blob || EVP_DigestUpdate(context, heading, (size_t)heading_size));
    for (uint64_t done = 0; works && done < file->size; done += DIGEST_STEP) {
        zn_status st = zn_hub_report(hub, ZN_PULL_VERIFYING, done, file->size, err);
        if (st != ZN_OK) return st;
        uint64_t size = file->size - done < DIGEST_STEP ? file->size - done : DIGEST_STEP;
        works = EVP_DigestUpdate(context, file->data + done, size);
        zn_mapping_evict(file, file->data + done, size);
    }
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned size;
    if (!works || !EVP_DigestFinal_ex(context, digest, &size))
        return zn_fail(err, ZN_FAILED,
                       "OpenSSL cannot compute a digest, as when memory is short; close other "
                       "programs, or check its configuration");
    for (size_t i = 0; i < size; i++) snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    return ZN_OK;
}

zn_status zn_digest_file(const zn_hub *hub, const char *path, bool as_git_blob, char hex[65],
                         zn_error *err) {
    zn_mapping file = {0};
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    zn_status st = context ? zn_file_map(path, &file, err) : zn_out_of_memory(err);
    if (st == ZN_OK) st = digest_mapping(hub, &file, as_git_blob, context, hex, err);
    zn_file_unmap(&file);
    EVP_MD_CTX_free(context);
    return st;
}

static uint64_t size_of(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 ? (uint64_t)info.st_size : 0;
}

static zn_status verify(const zn_hub *hub, const char *path, const zn_repo_file *file, bool *good,
                        zn_error *err) {
    *good = zn_file_exists(path) && size_of(path) == file->size;
    if (!*good || !*file->digest) return ZN_OK;
    char hex[sizeof file->digest];
    zn_status st = zn_digest_file(hub, path, zn_is_hex(file->digest, 40), hex, err);
    *good = st == ZN_OK && strcmp(hex, file->digest) == 0;
    return st;
}

/* ---- What is at hand ---- */

/* A hard link outlives the other cache; a symbolic one reaches another disk. */
static zn_status borrow(const char *path, zn_wanted *wanted, zn_error *err) {
    char copy[ZN_PATH_MAX];
    if (!zn_hub_cache_find(wanted->repo, &wanted->file, copy)) return ZN_OK;
    zn_status st = verify(wanted->repo->hub, copy, &wanted->file, &wanted->present, err);
    if (st == ZN_CANCELLED) return st;
    if (!wanted->present) {
        zn_log(ZN_LOG_WARNING, "catalog", "%s is damaged or unreadable, so it is not used", copy);
        return ZN_OK;
    }
    wanted->present = link(copy, path) == 0 || symlink(copy, path) == 0;
    if (wanted->present)
        zn_log(ZN_LOG_INFO, "catalog", "using %s from the Hugging Face cache", wanted->file.path);
    return ZN_OK;
}

zn_status zn_download_survey(const char *folder, zn_wanted *wanted, zn_error *err) {
    char path[ZN_PATH_MAX], partial[ZN_PATH_MAX];
    zn_status st = zn_path_format(path, err, "%s/%s", folder, wanted->name);
    if (st == ZN_OK) st = zn_path_format(partial, err, "%s" ZN_PARTIAL_SUFFIX, path);
    if (st == ZN_OK) st = verify(wanted->repo->hub, path, &wanted->file, &wanted->present, err);
    if (st != ZN_OK) return st;
    if (!wanted->present) {
        unlink(path);
        st = borrow(path, wanted, err);
    }
    if (size_of(partial) > wanted->file.size) unlink(partial);
    wanted->missing = wanted->present ? 0 : wanted->file.size - size_of(partial);
    return st;
}

/* ---- Downloading ---- */

typedef struct download {
    zn_hub *hub;
    const zn_repo_file *file;
    zn_buffer url;
    char partial[ZN_PATH_MAX];
    uint64_t before, total, furthest;
    bool started_over;

    /* These fields describe the current attempt. */
    int fd, write_errno;
    uint64_t resumed_at, have;
    bool receiving, misfit;
} download;

static bool append(download *d, zn_str bytes) {
    while (bytes.size > 0) {
        ssize_t written = write(d->fd, bytes.data, bytes.size);
        if (written < 0 && errno == EINTR) continue;
        if (written < 0) return false;
        d->have += (uint64_t)written;
        bytes = (zn_str){bytes.data + written, bytes.size - (size_t)written};
    }
    return true;
}

/* Another file, such as a hotel network's login page, must not cost what has been downloaded. */
static bool is_another_file(const download *d, const zn_http_reply *reply) {
    return reply->status == 200 && reply->length >= 0 && (uint64_t)reply->length != d->file->size;
}

static bool on_body(void *user, const zn_http_reply *reply, zn_str bytes) {
    download *d = user;
    bool first = !d->receiving, ranged = reply->status == 206;
    d->receiving = true;
    if (is_another_file(d, reply)) return false;
    /* A server that ignores the range sends the whole file. */
    bool restarts = first && !ranged && d->have > 0;
    if (restarts) d->resumed_at = d->have = 0;
    d->misfit = bytes.size > d->file->size - d->have ||
                (first && ranged && reply->range_start != (int64_t)d->have);
    if (d->misfit) return false;
    if ((!restarts || ftruncate(d->fd, 0) == 0) && append(d, bytes)) return true;
    d->write_errno = errno;
    return false;
}

static bool keep_going(void *user) {
    const download *d = user;
    return zn_hub_report(d->hub, ZN_PULL_DOWNLOADING, d->before + d->have, d->total, NULL) == ZN_OK;
}

static zn_status receive_range(download *d, zn_error *err) {
    zn_http_reply *reply = &d->hub->reply;
    uint64_t left = d->file->size - d->have, start = d->have;
    d->receiving = false;
    zn_status st = zn_hub_send(d->hub,
                               (zn_http_request){.url = d->url.data,
                                                 .from = start,
                                                 .count = left < MAX_RANGE ? left : MAX_RANGE,
                                                 .on_body = on_body,
                                                 .keep_going = keep_going,
                                                 .user = d},
                               err);
    if (d->have > d->furthest) {
        d->hub->advanced = true;
        d->furthest = d->have;
    }
    errno = d->write_errno;
    if (errno) return zn_file_fail(err, "write", d->partial);
    if (reply->status == 416) d->misfit = true;
    if (d->misfit) return ZN_OK;
    if (is_another_file(d, reply))
        return zn_fail(err, ZN_BAD_FILE,
                       "the server sent %" PRId64 " bytes, not the published %" PRIu64
                       "; check HF_ENDPOINT and any proxy",
                       reply->length, d->file->size);
    if (st != ZN_OK || d->have == d->file->size) return st;
    /* The answer was a range, or else a whole one that is not the file. */
    d->misfit = reply->status != 206;
    if (d->misfit || d->have > start) return ZN_OK;
    reply->transient = true;
    return zn_fail(err, ZN_IO, "the server sent an empty range; run again to resume");
}

static zn_status attempt(void *user, zn_error *err) {
    download *d = user;
    d->resumed_at = d->have = size_of(d->partial);
    d->misfit = false;
    d->write_errno = 0;
    d->fd = open(d->partial, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (d->fd < 0) return zn_file_fail(err, "write", d->partial);
    zn_status st = ZN_OK;
    while (st == ZN_OK && !d->misfit && d->have < d->file->size) st = receive_range(d, err);
    /* Without a sync, a power cut could leave the final name on bytes that never reached the
     * disk. */
    if (st == ZN_OK && fsync(d->fd) != 0) st = zn_file_fail(err, "write", d->partial);
    close(d->fd);
    bool good = false;
    if (st == ZN_OK && !d->misfit) st = verify(d->hub, d->partial, d->file, &good, err);
    if (st != ZN_OK || good) return st;
    unlink(d->partial);
    /* The fault may be in what was kept from before. */
    d->hub->reply.transient = d->resumed_at > 0 && !d->started_over;
    d->started_over = true;
    d->furthest = 0;
    return zn_fail(err, ZN_BAD_FILE,
                   "its digest is not the published one, so it was discarded; check HF_ENDPOINT "
                   "and any proxy, then try again");
}

zn_status zn_download(const char *folder, zn_wanted *wanted, uint64_t before, uint64_t total,
                      zn_error *err) {
    download d = {.hub = wanted->repo->hub,
                  .file = &wanted->file,
                  .before = before,
                  .total = total,
                  .furthest = wanted->file.size - wanted->missing};
    char path[ZN_PATH_MAX];
    zn_repo_url(wanted->repo, wanted->file.path, &d.url);
    zn_status st = d.url.failed ? zn_out_of_memory(err) : ZN_OK;
    if (st == ZN_OK) st = zn_path_format(path, err, "%s/%s", folder, wanted->name);
    if (st == ZN_OK) st = zn_path_format(d.partial, err, "%s" ZN_PARTIAL_SUFFIX, path);
    if (st == ZN_OK) st = zn_hub_persist(d.hub, attempt, &d, err);
    if (st == ZN_OK && rename(d.partial, path) != 0) st = zn_file_fail(err, "write", path);
    zn_buffer_free(&d.url);
    wanted->present = st == ZN_OK;
    if (st != ZN_OK) return zn_error_prefix(err, st, "downloading %s", wanted->file.path);
    wanted->missing = 0;
    return ZN_OK;
}
