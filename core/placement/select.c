/* Backend selection: ranks the modules, and deploys on the best one that passes its self-test. */
#include "placement/select.h"

#include <stdio.h>
#include <stdlib.h>

#include "modules/discover.h"
#include "modules/probe.h"
#include "modules/race.h"
#include "modules/self_test.h"
#include "modules/tuning.h"
#include "zinc_buffer.h"
#include "zinc_error.h"
#include "zinc_platform.h"

/* Beyond this many visits to the CPU in a step, the round trips eat what a device gains. */
#define MAX_FALLBACK_SEGMENTS 8
/* A driver may need this much address space to start. */
#define DRIVER_BYTES (UINT64_C(1) << 30)

typedef struct {
    zn_deployment *deployment;
    zn_model_graph *graph;
    const zn_settings *settings;
    const zn_demand *demand;
    zn_fit *fit; /* NULL unless this is a dry run */
    bool automatic;
    bool outraced;                             /* the last backend failed for that reason alone */
    const zn_backend_report *failed_self_test; /* the last that did */
    zn_buffer passed_over;                     /* for the account */
} selection;

/* ---- Ranking ---- */

static size_t preference(const char *order, const char *name) {
    size_t rank = 0;
    for (; *order; rank++) {
        char word[64];
        size_t length = strcspn(order, ", \t");
        snprintf(word, sizeof word, "%.*s", (int)length, order);
        if (strcmp(zn_backend_name(word), name) == 0) break;
        order += length + strspn(order + length, ", \t");
    }
    return rank;
}

static bool outranks(const zn_backend_report *a, const zn_backend_report *b, const char *order) {
    if (a->device_class != b->device_class) return a->device_class > b->device_class;
    return preference(order, a->name) < preference(order, b->name);
}

/* Returns the best that has not failed, and the earliest found among equals. */
static zn_backend_report *best_left(const zn_backend_list *list, const char *order) {
    zn_backend_report *best = NULL;
    for (zn_backend_report *r = list->items; r < list->items + list->count; r++)
        if (r->status == ZN_OK && (!best || outranks(r, best, order))) best = r;
    return best;
}

/* The report's probe has succeeded, and so has made this choice already. */
static uint32_t device_of(const zn_settings *settings, const zn_backend_report *report) {
    uint32_t index = 0;
    zn_choose_device(report->devices, report->n_devices,
                     zn_settings_integer(settings, ZN_SET_DEVICE), &index, NULL);
    return index;
}

/* Returns how many times as fast the CPU is known to be, or 0 if that is not known or is no matter.
 */
static double known_cpu_speedup(const zn_settings *settings, const zn_backend_report *report) {
    const zn_device_info *device = &report->devices[device_of(settings, report)];
    return zn_race_applies(settings, device) ? zn_race_recall(settings, report->name, device) : 0;
}

/* A GPU that has lost its race goes after the CPU, for a model that fits only its memory. */
static bool demote_if_slower(zn_backend_report *report, double cpu_speedup) {
    if (zn_cpu_wins(cpu_speedup)) report->device_class = ZN_DEVICE_SOFTWARE;
    return zn_cpu_wins(cpu_speedup);
}

/* ---- Trying ---- */

static zn_status self_test(selection *s, const zn_module *module, const zn_backend_report *report,
                           const char *tuning, zn_error *err) {
    zn_status st =
        zn_self_test_once(s->settings, module, report->path, &s->graph->abi, tuning, err);
    if (st == ZN_FAILED) s->failed_self_test = report;
    return st;
}

static zn_status plan_on(selection *s, const zn_backend_report *report, zn_error *err) {
    const zn_module *module;
    zn_status st = zn_module_load(report->path, &module, err);
    if (st == ZN_OK) st = zn_check_module_sections(s->settings, module->name, err);
    if (st == ZN_OK && !s->fit) st = self_test(s, module, report, "", err);
    if (st != ZN_OK) return st;
    return zn_deploy_plan(s->deployment, s->graph, module, s->settings, s->demand, err);
}

/* This is asked before the fit, so that offload is not taken for poor coverage. */
static uint32_t fallback_segments(const selection *s) {
    return s->deployment->plan->programs[ZN_PLACE_FALLBACK].n_segments;
}

/* Leaves the first backend of *report's class that covers the whole model planned, and points
 * *report at it. With none, plans on *report again. */
static zn_status prefer_full_coverage(selection *s, const zn_backend_list *list,
                                      zn_backend_report **report, zn_error *err) {
    bool replanned = false;
    for (zn_backend_report *r = list->items; r < list->items + list->count; r++) {
        if (r == *report || r->status != ZN_OK || r->device_class != (*report)->device_class)
            continue;
        replanned = true;
        zn_deployment_clear(s->deployment);
        if (plan_on(s, r, err) != ZN_OK || fallback_segments(s) > 0) continue;
        *report = r;
        return ZN_OK;
    }
    if (!replanned) return ZN_OK;
    zn_deployment_clear(s->deployment);
    return plan_on(s, *report, err);
}

static zn_status check_coverage(const selection *s, const zn_backend_report *report,
                                zn_error *err) {
    if (s->deployment->plan->programs[ZN_PLACE_CHOSEN].n_segments > 0 &&
        fallback_segments(s) <= MAX_FALLBACK_SEGMENTS)
        return ZN_OK;
    return zn_fail(err, ZN_UNSUPPORTED,
                   "it leaves too much of this model to the CPU; --backend %s uses it anyway",
                   report->name);
}

static void note_fit(const selection *s, const zn_backend_report *report) {
    *s->fit = (zn_fit){.passed_over = s->fit->passed_over};
    zn_deployment_describe_fit(s->deployment, s->graph, s->demand, s->fit);
    if (s->fit->measured) memcpy(s->fit->backend, report->name, sizeof s->fit->backend);
}

/* Kernels that timing chose are held to the self-test too. */
static zn_status tune(selection *s, const zn_backend_report *report, zn_error *err) {
    zn_deployment *d = s->deployment;
    zn_buffer choices = {0};
    zn_status st = ZN_OK;
    for (uint32_t p = 0; st == ZN_OK && p < d->placement.n_devices; p++)
        st = zn_tuning_once(&d->backends[p], s->settings, &choices, err);
    if (st == ZN_OK && choices.failed) st = zn_out_of_memory(err);
    if (st == ZN_OK && choices.size > 0) {
        st = self_test(s, d->backends[ZN_PLACE_CHOSEN].module, report, choices.data, err);
        if (st == ZN_FAILED)
            zn_error_prepend(err, "with the timed kernels, which -o backend.tune=0 leaves out");
    }
    zn_buffer_free(&choices);
    return st;
}

static void note_defeat(selection *s, const zn_backend_report *report, double cpu_speedup) {
    zn_buffer_printf(&s->passed_over, "; %s comes after the CPU, which is %.1f times as fast",
                     report->name, cpu_speedup);
}

/* Races an integrated GPU on its first use. Losing is a failure. */
static zn_status race(selection *s, zn_backend_report *report, zn_error *err) {
    const zn_backend *gpu = &s->deployment->backends[ZN_PLACE_CHOSEN];
    if (report->device_class != ZN_DEVICE_INTEGRATED || !zn_race_applies(s->settings, &gpu->info))
        return ZN_OK;
    /* The probe's description may be older than the driver. */
    double cpu_speedup = zn_race_recall(s->settings, report->name, &gpu->info);
    zn_status st = cpu_speedup > 0 ? ZN_OK : zn_race(gpu, s->settings, &cpu_speedup, err);
    if (!demote_if_slower(report, cpu_speedup)) return st;
    note_defeat(s, report, cpu_speedup);
    s->outraced = true;
    return zn_fail(err, ZN_UNSUPPORTED, "the CPU is faster");
}

static zn_status try_backend(selection *s, const zn_backend_list *list, zn_backend_report **report,
                             zn_error *err) {
    zn_status st = plan_on(s, *report, err);
    if (st == ZN_OK && s->automatic && fallback_segments(s) > 0) {
        st = prefer_full_coverage(s, list, report, err);
        if (st == ZN_OK) st = check_coverage(s, *report, err);
    }
    if (st == ZN_OK && !s->fit) st = tune(s, *report, err);
    if (st == ZN_OK && !s->fit) st = race(s, *report, err);
    if (st == ZN_OK) st = zn_deploy_fit(s->deployment, s->graph, s->settings, s->demand, err);
    if (s->fit) note_fit(s, *report);
    zn_memory_set *crowded = s->demand->crowded;
    if (st == ZN_OK && crowded && s->deployment->is_cramped)
        st = zn_fail(err, ZN_NO_MEMORY, "other models hold the memory that it needs; unload one");
    if (st == ZN_OK && !s->fit) st = zn_deploy_load(s->deployment, s->graph, err);
    if (st == ZN_NO_MEMORY && crowded)
        *crowded = zn_deployment_memories(s->deployment, ZN_PLACE_FALLBACK);
    if (st != ZN_OK) zn_deployment_clear(s->deployment);
    return st;
}

/* After a failed self-test, this tries once more with the device's safer option. */
static zn_status try_both_ways(selection *s, const zn_backend_list *list,
                               zn_backend_report **report, zn_error *err) {
    s->failed_self_test = NULL;
    s->outraced = false;
    zn_status st = try_backend(s, list, report, err);
    if (st != ZN_FAILED || s->failed_self_test != *report) return st;
    const zn_settings *given = s->settings;
    const zn_backend_report *failed = *report;
    uint32_t device = device_of(given, failed);
    zn_settings *safer = zn_backend_safer_settings(given, failed, device);
    if (!safer) return st;
    zn_log(ZN_LOG_WARNING, "backend", "trying %s again with -o %s.%s, which is slower: %s",
           failed->name, failed->name, failed->devices[device].safer_option, err->message);
    s->settings = safer;
    st = try_backend(s, list, report, err);
    s->settings = given;
    zn_settings_destroy(safer);
    return st;
}

/* ---- Reporting ---- */

/* A machine without some vendor's driver is normal, so that is no warning. */
static void pass_over(selection *s, const zn_backend_report *report) {
    zn_buffer_printf(&s->passed_over, "; not %s", report->name);
    if (report->status == ZN_NOT_FOUND)
        zn_buffer_printf(&s->passed_over, " (%s)", report->error.message);
    else if (!s->fit)
        zn_log(ZN_LOG_WARNING, "backend", "cannot use %s: %s", report->name, report->error.message);
}

static void log_choice(const selection *s) {
    const zn_deployment *d = s->deployment;
    const zn_backend *chosen = &d->backends[ZN_PLACE_CHOSEN];
    if (s->demand->part)
        zn_log(ZN_LOG_INFO, "backend", "%s runs on %s, in %.0f MiB", s->demand->part,
               chosen->info.name, (double)zn_deployment_bytes_at(d, ZN_PLACE_CHOSEN) / (1 << 20));
    else
        zn_log(ZN_LOG_INFO, "backend", "using %s on %s with a context of %u%s, %s%s",
               chosen->module->name, chosen->info.name, d->context,
               d->context < s->demand->context ? " (all that fits)" : "",
               s->automatic ? "as the best usable device" : "as asked",
               zn_buffer_str(&s->passed_over).data);
    char placement[ZN_PLACEMENT_TEXT];
    zn_deployment_describe_placement(d, s->graph, placement, sizeof placement);
    if (*placement) zn_log(ZN_LOG_INFO, "memory", "%s", placement);
    for (const zn_backend *b = chosen; b < chosen + d->placement.n_devices; b++)
        if (*b->info.caveat)
            zn_log(ZN_LOG_WARNING, "backend", "%s: %s", b->module->name, b->info.caveat);
    if (d->placement.n_devices > 1) zn_log(ZN_LOG_WARNING, "backend", "%s", ZN_SPLIT_CAVEAT);
    zn_deployment_log_fallbacks(d, s->graph);
}

/* A driver that cannot be mapped looks the same as one that is not installed. */
static zn_status give_up(const zn_backend_report *report, zn_error *err) {
    *err = report->error;
    uint64_t room = zn_room_under_ulimit();
    if (report->status == ZN_NOT_FOUND && room < DRIVER_BYTES)
        zn_error_prepend(err,
                         "ulimit leaves %u MiB of memory, which may be too little for a driver",
                         (unsigned)(room >> 20));
    return zn_error_prefix(err, report->status, "backend %s", report->name);
}

/* A wrong setting is the user's to fix: hiding it behind a slower backend would not help. */
static bool is_final(const selection *s, const zn_backend_report *report) {
    if (s->demand->crowded && *s->demand->crowded) return true;
    return !s->automatic || report->status == ZN_BAD_ARGUMENT || report->status == ZN_CANCELLED;
}

/* When all fail, the CPU's is the cause to act on. A software device comes after it, and runs short
 * of the same memory in ways that name no cause. */
static const zn_backend_report *to_blame(const zn_backend_list *list,
                                         const zn_backend_report *last) {
    for (const zn_backend_report *r = list->items; r < list->items + list->count; r++)
        if (!*r->path && last->device_class == ZN_DEVICE_SOFTWARE) return r;
    return last;
}

static zn_status choose(selection *s, const zn_backend_list *list, zn_error *err) {
    for (zn_backend_report *r = list->items; r < list->items + list->count; r++) {
        zn_probe(s->settings, false, r);
        if (r->status == ZN_OK) {
            double cpu_speedup = known_cpu_speedup(s->settings, r);
            if (demote_if_slower(r, cpu_speedup)) note_defeat(s, r, cpu_speedup);
            continue;
        }
        if (is_final(s, r)) return give_up(r, err);
        pass_over(s, r);
    }
    const char *order = zn_settings_text(s->settings, ZN_SET_BACKEND_ORDER);
    for (zn_backend_report *r = best_left(list, order); r; r = best_left(list, order)) {
        zn_error cause = {0};
        zn_status st = try_both_ways(s, list, &r, &cause);
        if (st == ZN_OK) return ZN_OK;
        if (s->outraced) continue;
        r->status = st;
        r->error = cause;
        if (is_final(s, r)) return give_up(r, err);
        if (!best_left(list, order)) return give_up(to_blame(list, r), err);
        if (s->fit && !*s->fit->passed_over.message) give_up(r, &s->fit->passed_over);
        pass_over(s, r);
    }
    return zn_fail(err, ZN_NOT_FOUND, "no backend is usable%s",
                   zn_buffer_str(&s->passed_over).data);
}

zn_status zn_select_backend(zn_deployment *d, zn_model_graph *graph, const zn_settings *settings,
                            const zn_demand *demand, zn_fit *fit, zn_error *err) {
    const char *wanted = zn_settings_text(settings, ZN_SET_BACKEND);
    selection s = {d, graph, settings, demand, fit, .automatic = strcmp(wanted, "auto") == 0};
    zn_backend_list list;
    zn_status st = zn_discover(settings, wanted, &list, err);
    if (st == ZN_OK) st = choose(&s, &list, err);
    if (st == ZN_OK && !fit) log_choice(&s);
    zn_buffer_free(&s.passed_over);
    free(list.items);
    return st;
}

const zn_backend_report *zn_backend_rank(const zn_settings *settings, zn_backend_report *reports,
                                         size_t count, uint32_t *device) {
    const zn_backend_list list = {.items = reports, .count = count};
    for (zn_backend_report *r = reports; r < reports + count; r++)
        if (r->status == ZN_OK) demote_if_slower(r, known_cpu_speedup(settings, r));
    const zn_backend_report *best =
        best_left(&list, zn_settings_text(settings, ZN_SET_BACKEND_ORDER));
    if (best) *device = device_of(settings, best);
    return best;
}

uint64_t zn_backend_capacity(const zn_settings *settings, const zn_backend_report *report) {
    int64_t wanted[ZN_MAX_LIST];
    uint32_t count = zn_settings_list(settings, ZN_SET_DEVICE, wanted), index = 0;
    uint64_t limit = zn_settings_integer(settings, ZN_SET_VRAM_LIMIT), bytes = 0;
    for (uint32_t i = 0; i < count; i++) {
        zn_choose_device(report->devices, report->n_devices, wanted[i], &index, NULL);
        const zn_device_info *device = &report->devices[index];
        bool limited = device->device_class != ZN_DEVICE_CPU && limit;
        bytes += limited && limit < device->memory_bytes ? limit : device->memory_bytes;
    }
    return bytes;
}

zn_status zn_backend_best(const zn_settings *settings, zn_backend_report *report, uint32_t *device,
                          zn_error *err) {
    zn_backend_list list;
    zn_status st = zn_backend_find(settings, &list.items, &list.count, err);
    if (st != ZN_OK) return st;
    for (size_t i = 0; i < list.count; i++) zn_probe(settings, false, &list.items[i]);
    const zn_backend_report *best = zn_backend_rank(settings, list.items, list.count, device);
    if (best)
        *report = *best;
    else
        st = give_up(&list.items[0], err);
    free(list.items);
    return st;
}
