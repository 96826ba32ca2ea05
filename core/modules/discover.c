/* Plugin discovery: finds backend modules on the search path. */
#include "modules/discover.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/settings.h"
#include "zinc_error.h"
#include "zinc_file.h"
#include "zinc_platform.h"

#define PREFIX "libzinc_"
#define SUFFIX ZN_MODULE_SUFFIX

const char *zn_backend_name(const char *name) {
    if (strcmp(name, "vk") == 0) return "vulkan";
    return strcmp(name, "rocm") == 0 ? "hip" : name;
}

zn_status zn_executable_path(char path[ZN_PATH_MAX], zn_error *err) {
    if (zn_own_executable(path, ZN_PATH_MAX)) return ZN_OK;
    return zn_fail(err, ZN_IO,
                   "cannot find zinc's own executable (%s); on Linux, is /proc mounted?",
                   strerror(errno));
}

static zn_backend_report *find(const zn_backend_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].name, name) == 0) return &list->items[i];
    return NULL;
}

/* The first module of a name hides later ones. */
static zn_status add(zn_backend_list *list, const char *name, const char *path, zn_error *err) {
    if (find(list, name)) return ZN_OK;
    zn_backend_report *items = realloc(list->items, (list->count + 1) * sizeof *items);
    if (!items) return zn_out_of_memory(err);
    list->items = items;
    zn_backend_report *report = memset(&items[list->count++], 0, sizeof *items);
    snprintf(report->name, sizeof report->name, "%s", name);
    snprintf(report->path, sizeof report->path, "%s", path);
    return ZN_OK;
}

static zn_status add_file(zn_backend_list *list, const char *path, zn_error *err) {
    const char *base = strrchr(path, '/') + 1;
    if (strncmp(base, PREFIX, strlen(PREFIX)) == 0) base += strlen(PREFIX);
    char name[sizeof list->items->name];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(base, "."), base);
    return add(list, zn_backend_name(name), path, err);
}

static bool has_module_suffix(const char *name) {
    size_t length = strlen(name);
    return length > strlen(SUFFIX) && strcmp(name + length - strlen(SUFFIX), SUFFIX) == 0;
}

static int is_module(const struct dirent *entry) {
    return strncmp(entry->d_name, PREFIX, strlen(PREFIX)) == 0 && has_module_suffix(entry->d_name);
}

/* A folder that is missing or unreadable holds no modules. */
static zn_status add_folder(zn_backend_list *list, const char *folder, zn_error *err) {
    char real[ZN_PATH_MAX], path[ZN_PATH_MAX];
    struct dirent **entries;
    int count = realpath(folder, real) ? scandir(real, &entries, is_module, alphasort) : -1;
    if (count < 0) return errno == ENOMEM ? zn_out_of_memory(err) : ZN_OK;
    zn_status st = ZN_OK;
    for (int i = 0; i < count; i++) {
        if (st == ZN_OK) st = zn_path_format(path, err, "%s/%s", real, entries[i]->d_name);
        if (st == ZN_OK) st = add_file(list, path, err);
        free(entries[i]);
    }
    free(entries);
    return st;
}

/* An empty entry is skipped, where a shell would take it for the working directory. */
static zn_status add_folders(zn_backend_list *list, const char *folders, zn_error *err) {
    zn_status st = ZN_OK;
    while (folders && *folders && st == ZN_OK) {
        char folder[ZN_PATH_MAX];
        size_t length = strcspn(folders, ":");
        st = zn_path_format(folder, err, "%.*s", (int)length, folders);
        if (st == ZN_OK && length > 0) st = add_folder(list, folder, err);
        folders += length + (folders[length] == ':');
    }
    return st;
}

static zn_status add_own_folders(zn_backend_list *list, zn_error *err) {
    static const char *const layouts[] = {"../lib/zinc/backends", "../backends"};
    char bin[ZN_PATH_MAX], folder[ZN_PATH_MAX];
    if (zn_executable_path(bin, NULL) != ZN_OK) return ZN_OK;
    *strrchr(bin, '/') = '\0';
    zn_status st = ZN_OK;
    for (size_t i = 0; i < ZN_COUNT(layouts) && st == ZN_OK; i++) {
        st = zn_path_format(folder, err, "%s/%s", bin, layouts[i]);
        if (st == ZN_OK) st = add_folder(list, folder, err);
    }
    return st;
}

static zn_status add_all(const zn_settings *settings, zn_backend_list *list, zn_error *err) {
    char folder[ZN_PATH_MAX];
    zn_status st = add(list, "cpu", "", err);
    if (st == ZN_OK) st = add_folders(list, getenv("ZINC_BACKEND_PATH"), err);
    if (st == ZN_OK) st = add_folders(list, zn_settings_text(settings, ZN_SET_BACKEND_PATH), err);
    if (st == ZN_OK && zn_user_path(ZN_DIR_DATA, "backends", folder, NULL) == ZN_OK)
        st = add_folder(list, folder, err);
    return st == ZN_OK ? add_own_folders(list, err) : st;
}

static zn_status keep_only(zn_backend_list *list, const char *name, zn_error *err) {
    const zn_backend_report *found = find(list, zn_backend_name(name));
    if (found) {
        memmove(list->items, found, sizeof *found);
        list->count = 1;
        return ZN_OK;
    }
    zn_buffer names = {0};
    for (size_t i = 0; i < list->count; i++)
        zn_buffer_printf(&names, "%s%s", i ? ", " : "", list->items[i].name);
    zn_error_set(err,
                 "no backend '%s' is installed; choose from %s, or add its folder to "
                 "ZINC_BACKEND_PATH",
                 name, zn_buffer_str(&names).data);
    zn_buffer_free(&names);
    return ZN_NOT_FOUND;
}

static zn_status add_by_path(zn_backend_list *list, const char *path, zn_error *err) {
    char real[ZN_PATH_MAX];
    if (realpath(path, real)) return add_file(list, real, err);
    return zn_file_fail(err, "find the module", path);
}

zn_status zn_discover(const zn_settings *settings, const char *wanted, zn_backend_list *list,
                      zn_error *err) {
    *list = (zn_backend_list){0};
    zn_status st;
    if (strchr(wanted, '/') || has_module_suffix(wanted)) {
        st = add_by_path(list, wanted, err);
    } else {
        st = add_all(settings, list, err);
        if (st == ZN_OK && strcmp(wanted, "auto") != 0) st = keep_only(list, wanted, err);
    }
    if (st == ZN_OK) return st;
    free(list->items);
    *list = (zn_backend_list){0};
    return st;
}

zn_status zn_backend_find(const zn_settings *settings, zn_backend_report **reports, size_t *count,
                          zn_error *err) {
    zn_backend_list list;
    zn_status st = zn_discover(settings, zn_settings_text(settings, ZN_SET_BACKEND), &list, err);
    *reports = list.items;
    *count = list.count;
    return st;
}

zn_status zn_check_module_sections(const zn_settings *settings, const char *loaded, zn_error *err) {
    /* One command line should serve machines with and without these. */
    static const char *const ours[] = {"cuda", "hip", "metal", "vulkan"};
    zn_backend_list list;
    zn_status st = zn_discover(settings, "auto", &list, err);
    if (st == ZN_OK) st = add(&list, loaded, "", err);
    for (size_t i = 0; i < ZN_COUNT(ours) && st == ZN_OK; i++) st = add(&list, ours[i], "", err);

    zn_option options[ZN_MAX_MODULE_OPTIONS];
    uint32_t n_options = zn_settings_module_options(settings, NULL, options);
    for (uint32_t i = 0; i < n_options && st == ZN_OK; i++) {
        char section[sizeof list.items->name];
        const char *key = options[i].key;
        snprintf(section, sizeof section, "%.*s", (int)strcspn(key, "."), key);
        if (!find(&list, section)) st = zn_settings_unknown_key(key, err);
    }
    free(list.items);
    return st;
}
