/* repository.c: learns a Hugging Face repository's files from the Hub's tree API, or from HEAD
 * requests. */
#include "repository.h"

#include "definitions.h"
#include "hub_cache.h"
#include "names.h"
#include "zinc_error.h"
#include "zinc_log.h"

enum { MAX_PAGES = 200 };
#define MAX_FILE_BYTES (1ll << 50)

void zn_repo_add(zn_repo *repo, const char *path, const char *digest, uint64_t size) {
    zn_repo_file file = {.size = size};
    if (zn_is_digest(digest)) ZN_COPY(file.digest, digest);
    if (zn_is_remote_path(path) && ZN_COPY(file.path, path))
        zn_buffer_append(&repo->files, &file, sizeof file);
}

void zn_repo_url(const zn_repo *repo, const char *path, zn_buffer *url) {
    zn_buffer_printf(url, "%s/%s/resolve/", repo->hub->endpoint, repo->name);
    zn_http_escape(url, repo->revision, "");
    zn_buffer_putc(url, '/');
    zn_http_escape(url, path, "/");
}

/* Pins the revision, so that every file comes from one commit, though the branch moves
 * meanwhile. */
static void pin(zn_repo *repo, const char *commit) {
    if (zn_is_hex(commit, 40) && !zn_is_hex(repo->revision, 40)) ZN_COPY(repo->revision, commit);
}

static bool use_snapshot(zn_repo *repo, zn_status st) {
    if (st != ZN_IO || !repo->hub->unreachable || !zn_hub_cache_list(repo)) return false;
    zn_log(ZN_LOG_INFO, "catalog", "with no network, %s is read from the Hugging Face cache",
           repo->name);
    return true;
}

/* ---- The listing ---- */

/* A mirror that serves only files refuses the API without the Hub's own error codes. *json is then
 * NULL. */
static zn_status ask_api(zn_repo *repo, const zn_buffer *url, json_t **json, zn_error *err) {
    zn_buffer body = {0};
    zn_status st = zn_hub_ask(repo->hub, url, &body, err);
    *json = NULL;
    if (st == ZN_OK) st = zn_json_parse(zn_buffer_str(&body).data, body.size, 0, json, NULL, err);
    zn_buffer_free(&body);
    const zn_http_reply *reply = &repo->hub->reply;
    bool absent =
        reply->status >= 400 && reply->status != 401 && reply->status != 429 && !*reply->error_code;
    return st != ZN_CANCELLED && st != ZN_NO_MEMORY && absent ? ZN_OK : st;
}

static zn_status read_summary(zn_repo *repo, zn_error *err) {
    zn_buffer url = {0};
    zn_buffer_printf(&url, "%s/api/models/%s", repo->hub->endpoint, repo->name);
    if (strcmp(repo->revision, "main") != 0) {
        zn_buffer_puts(&url, "/revision/");
        zn_http_escape(&url, repo->revision, "");
    }
    json_t *summary = NULL;
    zn_status st = ask_api(repo, &url, &summary, err);
    pin(repo, zn_text_at(summary, "sha"));
    ZN_COPY(repo->architecture, zn_text_at(json_object_get(summary, "gguf"), "architecture"));
    zn_make_printable(repo->architecture);
    json_decref(summary);
    zn_buffer_free(&url);
    return st;
}

/* The outer oid of a large file is that of its Git LFS pointer. */
static void add_page(zn_repo *repo, const json_t *page) {
    for (size_t i = 0; i < json_array_size(page); i++) {
        const json_t *item = json_array_get(page, i), *large = json_object_get(item, "lfs");
        const json_t *content = json_is_object(large) ? large : item;
        if (strcmp(zn_text_at(item, "type"), "file") == 0)
            zn_repo_add(repo, zn_text_at(item, "path"), zn_text_at(content, "oid"),
                        zn_count_at(content, "size"));
    }
}

static zn_status read_pages(zn_repo *repo, zn_error *err) {
    zn_buffer url = {0};
    zn_buffer_printf(&url, "%s/api/models/%s/tree/", repo->hub->endpoint, repo->name);
    zn_http_escape(&url, repo->revision, "");
    zn_buffer_puts(&url, "?recursive=true");
    zn_status st = ZN_OK;
    for (int n = 0; st == ZN_OK && url.size > 0; n++) {
        json_t *page = NULL;
        st = ask_api(repo, &url, &page, err);
        repo->listed = json_is_array(page);
        add_page(repo, page);
        json_decref(page);
        if (st == ZN_OK && (n == MAX_PAGES || (n > 0 && !repo->listed)))
            st = zn_fail(err, ZN_IO,
                         "its listing has no proper end; try again, or check HF_ENDPOINT");
        const char *next = repo->listed ? repo->hub->reply.next_page : "";
        zn_buffer_truncate(&url, 0);
        zn_buffer_printf(&url, "%s%s", *next == '/' ? repo->hub->endpoint : "", next);
    }
    if (url.failed || repo->files.failed) st = zn_out_of_memory(err);
    zn_buffer_free(&url);
    return st;
}

zn_status zn_repo_list(zn_repo *repo, zn_error *err) {
    zn_status st = read_summary(repo, err);
    if (st == ZN_OK) st = read_pages(repo, err);
    return use_snapshot(repo, st) ? ZN_OK : st;
}

/* ---- One file ---- */

static zn_status ask_about(zn_repo *repo, zn_repo_file *file, zn_error *err) {
    zn_buffer url = {0};
    zn_repo_url(repo, file->path, &url);
    zn_status st = zn_hub_ask(repo->hub, &url, NULL, err);
    zn_buffer_free(&url);
    if (st != ZN_OK) return st;
    const zn_http_reply *reply = &repo->hub->reply;
    pin(repo, reply->commit);
    /* A CDN's ETag is no digest of the file, even where it looks like one. */
    const char *etag = reply->at_home || *reply->commit ? reply->etag : "";
    const char *digest = *reply->linked_etag ? reply->linked_etag : etag;
    int64_t size = reply->linked_size >= 0 ? reply->linked_size : reply->length;
    if (!*file->digest && zn_is_digest(digest)) ZN_COPY(file->digest, digest);
    if (size >= 0 && size <= MAX_FILE_BYTES) file->size = (uint64_t)size;
    if (*file->digest && (file->size || size == 0)) return ZN_OK;
    return zn_fail(err, ZN_UNSUPPORTED,
                   "the server gives no size or digest to check it by; use another HF_ENDPOINT, or "
                   "put them in catalog.json");
}

/* The file's latest record holds the most that is known of it. */
static bool look_up(const zn_repo *repo, const char *path, zn_repo_file *file) {
    for (size_t i = zn_repo_count(repo); i-- > 0;) {
        if (strcmp(zn_repo_at(repo, i)->path, path) != 0) continue;
        *file = *zn_repo_at(repo, i);
        return true;
    }
    return false;
}

zn_status zn_repo_describe(zn_repo *repo, const char *path, zn_repo_file *file, zn_error *err) {
    *file = (zn_repo_file){0};
    bool known = look_up(repo, path, file);
    if (known && (repo->local || (*file->digest && file->size))) return ZN_OK;
    if (!known && repo->local)
        return zn_fail(err, ZN_NOT_FOUND,
                       "the Hugging Face cache lacks %.500s; connect to the network and run again",
                       path);
    if (!known && (repo->listed || !zn_is_remote_path(path) || !ZN_COPY(file->path, path)))
        return zn_fail(err, ZN_NOT_FOUND, "it has no file %.500s; choose another model", path);
    zn_status st = ask_about(repo, file, err);
    if (st == ZN_OK) {
        zn_buffer_append(&repo->files, file, sizeof *file);
        return st;
    }
    /* A digest from the catalog holds for the snapshot too. */
    zn_repo_file wanted = *file;
    if (use_snapshot(repo, st) && look_up(repo, wanted.path, file)) {
        if (*wanted.digest) ZN_COPY(file->digest, wanted.digest);
        return ZN_OK;
    }
    return zn_error_prefix(err, st, "%s", wanted.path);
}
