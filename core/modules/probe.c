/* Probes a backend in a child process with a deadline, and remembers a success. */
#include "modules/probe.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/settings.h"
#include "modules/backend.h"
#include "modules/discover.h"
#include "modules/host.h"
#include "modules/kernel_cache.h"
#include "zinc_error.h"
#include "zinc_file.h"
#include "zinc_platform.h"

#define EXIT_GRACE_SECONDS 2.0
#define POLL_MS 20 /* between looks at the deadline and at the flag that cancels */

/* ---- The child process ---- */

typedef struct {
    const char *argv[11 + 2 * ZN_MAX_MODULE_OPTIONS];
} command_line;

static command_line child_command(const zn_settings *settings, const char *path, const char *cases,
                                  const char *device) {
    command_line line = {{"zinc", ZN_PROBE_COMMAND, path, cases}};
    const char **next = line.argv + 4;
    *next++ = zn_setting_describe(ZN_SET_DEVICE)->key;
    *next++ = device;
    *next++ = zn_setting_describe(ZN_SET_PROBE_TIMEOUT)->key;
    *next++ = zn_settings_text(settings, ZN_SET_PROBE_TIMEOUT);
    *next++ = zn_setting_describe(ZN_SET_TUNE)->key;
    *next++ = zn_settings_text(settings, ZN_SET_TUNE);
    zn_option options[ZN_MAX_MODULE_OPTIONS];
    uint32_t n_options = zn_settings_module_options(settings, NULL, options);
    for (uint32_t i = 0; i < n_options; i++) {
        *next++ = options[i].key;
        *next++ = options[i].value;
    }
    return line;
}

static zn_status spawn(const command_line *line, int report_fd, pid_t *child, zn_error *err) {
    char executable[ZN_PATH_MAX];
    zn_status st = zn_executable_path(executable, err);
    if (st != ZN_OK) return st;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int code = posix_spawn_file_actions_adddup2(&actions, report_fd, ZN_PROBE_FD);
    int last_silenced = zn_log_level() >= ZN_LOG_DEBUG ? STDOUT_FILENO : STDERR_FILENO;
    for (int fd = STDIN_FILENO; fd <= last_silenced && code == 0; fd++)
        code = posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
    if (code == 0)
        code = posix_spawn(child, executable, &actions, NULL, (char *const *)line->argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    if (code == 0) return ZN_OK;
    if (code == ENOMEM) return zn_out_of_memory(err);
    return zn_fail(err, ZN_FAILED, "cannot start %s to probe it: %s; -o backend.probe=0 skips that",
                   executable, strerror(code));
}

/* It fails with ZN_TIMEOUT or ZN_CANCELLED, or with ZN_FAILED if the child closed the pipe early.
 */
static zn_status read_report(int fd, double deadline, zn_backend_report *report) {
    for (size_t have = 0; have < sizeof *report;) {
        if (zn_host_is_cancelled()) return ZN_CANCELLED;
        if (zn_clock_seconds() >= deadline) return ZN_TIMEOUT;
        if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, POLL_MS) <= 0) continue;
        ssize_t got = read(fd, (char *)report + have, sizeof *report - have);
        if (got == 0 || (got < 0 && errno != EINTR)) return ZN_FAILED;
        if (got > 0) have += got;
    }
    return ZN_OK;
}

/* Returns the wait status. A child that is already dying keeps its own cause, and one that is
 * stuck in a driver is left behind. */
static int reap(pid_t child) {
    kill(child, SIGKILL);
    int status = 0;
    double deadline = zn_clock_seconds() + EXIT_GRACE_SECONDS;
    while (waitpid(child, &status, WNOHANG) == 0 && zn_clock_seconds() < deadline) usleep(200);
    return status;
}

static zn_status probe_in_child(const command_line *line, double timeout, zn_backend_report *report,
                                zn_error *err) {
    int ends[2];
    if (!zn_open_pipe(ends))
        return zn_fail(err, ZN_IO, "cannot make a pipe to probe it: %s", strerror(errno));
    pid_t child;
    zn_status st = spawn(line, ends[1], &child, err);
    close(ends[1]);
    if (st != ZN_OK) {
        close(ends[0]);
        return st;
    }
    zn_backend_report received;
    st = read_report(ends[0], zn_clock_seconds() + timeout, &received);
    close(ends[0]);
    int ending = reap(child);
    if (st == ZN_CANCELLED) return zn_fail(err, st, "loading was cancelled");
    if (st == ZN_TIMEOUT)
        return zn_fail(err, st,
                       "%s did not answer within %g s; check its driver, remove it, or raise "
                       "backend.probe_timeout",
                       report->path, timeout);
    if (st != ZN_OK)
        return zn_fail(err, st,
                       "%s crashed while being probed (%s); it may be truncated or its driver "
                       "broken, so reinstall or remove it",
                       report->path,
                       WIFSIGNALED(ending) ? strsignal(WTERMSIG(ending)) : "it called exit");
    memcpy(received.name, report->name, sizeof received.name);
    memcpy(received.path, report->path, sizeof received.path);
    *report = received;
    *err = received.error;
    return received.status;
}

zn_status zn_probe_cases(const zn_settings *settings, const char *path, uint32_t device,
                         const char *cases, uint32_t *n_passed, zn_error *err) {
    char index[16];
    snprintf(index, sizeof index, "%u", device);
    command_line line = child_command(settings, path, cases, index);
    zn_backend_report report = {.path = "it"}; /* the caller's message has the path */
    double timeout = ZN_SELF_TEST_PATIENCE * zn_settings_real(settings, ZN_SET_PROBE_TIMEOUT);
    zn_status st = probe_in_child(&line, timeout, &report, err);
    *n_passed = report.cases_passed;
    return st;
}

/* ---- Remembered successes ---- */

typedef struct {
    char stamp[256];
    zn_backend_report report;
} memory;

/* Names this boot and this version of the file. */
static bool make_stamp(const char *path, char *stamp, size_t size) {
    struct stat file;
    char boot[64];
    bool known = stat(path, &file) == 0 && zn_boot_id(boot, sizeof boot);
    if (known)
        snprintf(stamp, size, "%ju %jd %jd.%ld %.64s", (uintmax_t)file.st_ino,
                 (intmax_t)file.st_size, (intmax_t)ZN_CHANGE_TIME(&file).tv_sec,
                 ZN_CHANGE_TIME(&file).tv_nsec, boot);
    return known;
}

static bool recall(const char *key, const char *stamp, zn_backend_report *report) {
    memory kept;
    uint64_t size = 0;
    if (!zn_cache_get(key, &kept, sizeof kept, &size) || size != sizeof kept ||
        strncmp(kept.stamp, stamp, sizeof kept.stamp) != 0)
        return false;
    *report = kept.report;
    return true;
}

static zn_status probe_or_recall(const zn_settings *settings, bool afresh,
                                 zn_backend_report *report, zn_error *err) {
    command_line line =
        child_command(settings, report->path, "", zn_settings_text(settings, ZN_SET_DEVICE));
    zn_buffer key = {0};
    zn_buffer_puts(&key, ZINC_VERSION);
    for (const char **word = line.argv; *word; word++) zn_buffer_printf(&key, "\n%s", *word);
    memory now = {0};
    bool memorable = !key.failed && make_stamp(report->path, now.stamp, sizeof now.stamp);

    zn_status st = ZN_OK;
    if (afresh || !memorable || !recall(key.data, now.stamp, report)) {
        zn_progress("Probing backends", 0, 0);
        st = probe_in_child(&line, zn_settings_real(settings, ZN_SET_PROBE_TIMEOUT), report, err);
        zn_progress_clear();
        now.report = *report;
        if (st == ZN_OK && memorable) zn_cache_put(key.data, &now, sizeof now);
    }
    zn_buffer_free(&key);
    return st;
}

void zn_probe(const zn_settings *settings, bool afresh, zn_backend_report *report) {
    zn_error err = {0};
    zn_status st;
    if (*report->path && zn_settings_integer(settings, ZN_SET_PROBE)) {
        st = probe_or_recall(settings, afresh, report, &err);
    } else {
        const zn_module *module;
        st = zn_module_load(report->path, &module, &err);
        if (st == ZN_OK) st = zn_module_list_devices(module, settings, report, &err);
    }
    report->status = st;
    report->error = st == ZN_OK ? (zn_error){0} : err;
}

void zn_backend_probe(const zn_settings *settings, zn_backend_report *report) {
    zn_probe(settings, true, report);
}
