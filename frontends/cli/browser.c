/* Opens the chat page through $BROWSER, xdg-open or open. */
#include "browser.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "zinc.h"
#include "zinc_platform.h"

enum { MAX_WORDS = 32 };

/* In a session of its own, the browser outlives a Ctrl-C that is meant for the server. */
static bool spawn_apart(char *const *argv, pid_t *child) {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
    sigset_t none, ignored;
    sigemptyset(&none);
    sigemptyset(&ignored);
    sigaddset(&ignored, SIGPIPE);
    sigaddset(&ignored, SIGXFSZ);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &ignored);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int code = posix_spawnp(child, argv[0], &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code == 0;
}

/* Blanks separate the command's words. The address replaces a word "%s", or else comes last. */
static bool run_opener(char *command, char *url) {
    char *argv[MAX_WORDS + 2] = {0}, *rest;
    size_t n = 0;
    bool placed = false;
    for (char *word = strtok_r(command, " \t", &rest); word; word = strtok_r(NULL, " \t", &rest)) {
        if (n == MAX_WORDS) return false;
        bool is_place = strcmp(word, "%s") == 0;
        argv[n++] = is_place ? url : word;
        placed |= is_place;
    }
    if (n == 0) return false;
    if (!placed) argv[n] = url;
    pid_t child;
    int status = 0;
    if (!spawn_apart(argv, &child)) return false;
    waitpid(child, &status, 0);
    /* A browser that a signal ends has run, so no other is wanted. */
    return !WIFEXITED(status) || WEXITSTATUS(status) == 0;
}

static void warn(const char *origin, const char *path) {
    zn_log(ZN_LOG_WARNING, "zinc", "cannot start a browser; open %s%s yourself, or set BROWSER",
           origin, path);
}

/* An opener may last as long as the browser does, hence the thread. Takes over the address. */
static void *try_openers(void *url) {
    const char *chosen = getenv("BROWSER");
    char *list, *rest;
    bool opened = false;
    if (asprintf(&list, "%s:" ZN_URL_OPENERS, chosen ? chosen : "") >= 0) {
        for (char *c = strtok_r(list, ":", &rest); c && !opened; c = strtok_r(NULL, ":", &rest))
            opened = run_opener(c, url);
        free(list);
    }
    if (!opened) warn(url, "");
    free(url);
    return NULL;
}

void cli_open_browser(const char *origin, const char *path) {
    char *url;
    pthread_t thread;
    if (asprintf(&url, "%s%s", origin, path) < 0) url = NULL;
    if (url && zn_thread_start(&thread, try_openers, url) == 0) {
        pthread_detach(thread);
        return;
    }
    free(url);
    warn(origin, path);
}
