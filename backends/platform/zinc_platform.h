/* zinc_platform.h: the portability layer, for what Linux and macOS do differently. The CPU
 * backend's machine.h has the rest. Functions that fail set errno, unless they return its value.
 * Threads: any. */
#ifndef ZINC_PLATFORM_H
#define ZINC_PLATFORM_H

#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <wctype.h>

#ifdef __APPLE__
#include <xlocale.h>

extern char **environ;

#define ZN_MODULE_SUFFIX ".dylib"
#define ZN_UTF8_LOCALE "en_US.UTF-8"
#define ZN_URL_OPENERS "open"
#define ZN_CHANGE_TIME(file) ((file)->st_ctimespec)
#define ZN_WRITE_TIME(file) ((file)->st_mtimespec)
#else
#define ZN_MODULE_SUFFIX ".so"
#define ZN_UTF8_LOCALE "C.UTF-8"
#define ZN_URL_OPENERS "xdg-open:open"
#define ZN_CHANGE_TIME(file) ((file)->st_ctim)
#define ZN_WRITE_TIME(file) ((file)->st_mtim)
#endif

/* ---- The process and its machine ---- */

/* Gives the running executable's path, with links resolved. `capacity` is at least PATH_MAX. */
bool zn_own_executable(char *path, size_t capacity);
/* Gives a text that differs after each restart of the machine. */
bool zn_boot_id(char *id, size_t capacity);
/* Returns how many hardware threads the process may use, or 0 if that is not known. */
size_t zn_allowed_cpus(void);
/* Tells whether this is an Arm processor with the dot product instructions. */
bool zn_has_arm_dot_product(void);
/* Zeroes memory, even if it is freed next. */
void zn_wipe(void *memory, size_t bytes);
/* Asks for transparent huge pages. The system may ignore it. */
void zn_prefer_huge_pages(void *memory, size_t bytes);
/* Hands freed memory back to the system, where the allocator would otherwise keep it. */
void zn_return_free_memory(void);
/* Returns how many more bytes ulimit -d and -v let the process have; UINT64_MAX with no limit. */
uint64_t zn_room_under_ulimit(void);
/* Those limits count freed memory that the allocator has kept mapped. Under one, this has it unmap
 * large blocks at once. Call it before there are other threads. */
void zn_adapt_allocator_to_ulimit(void);

/* ---- Threads ---- */

/* This is the usual size of a stack on Linux. macOS would give a thread a sixteenth of it. */
enum { ZN_THREAD_STACK_BYTES = 8 << 20 };

/* This is pthread_create, with a stack of ZN_THREAD_STACK_BYTES. */
int zn_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);
/* This many suit work that is bound by memory, or that takes much of it. */
enum { ZN_FEW_THREADS = 16 };

/* Returns zn_allowed_cpus, or ZN_FEW_THREADS if that is not known. */
size_t zn_usable_cpus(void);
/* Calls work(context, i) for each i below n, on threads that end with it, and returns when all are
 * done. The caller is one of the threads, and does everything if no other can start. */
void zn_parallel(size_t n, size_t most_threads, void (*work)(void *context, size_t i),
                 void *context);
/* Makes a condition variable whose deadlines are on CLOCK_MONOTONIC. */
void zn_condition_init(pthread_cond_t *condition);
/* This is pthread_cond_timedwait, for a condition from zn_condition_init. */
int zn_condition_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock,
                            const struct timespec *deadline);
/* Waits under a second for one of `signals`. Only the main thread may call it, while every thread
 * blocks them. */
bool zn_take_signal(const sigset_t *signals, long nanoseconds);

/* ---- Descriptors. None passes to a child. ---- */

/* Lets the process open at least a thousand files, if it may. macOS starts it with 256. */
void zn_allow_many_files(void);
bool zn_open_pipe(int ends[2]);
/* Opens a new file in the folder for writing. It vanishes when it is closed, unless zn_name_file
 * has linked it. Returns -1 if that fails, or if the system or the file system has no such files.
 */
int zn_open_unnamed_file(const char *folder);
bool zn_name_file(int descriptor, const char *path);
/* Returns a non-blocking socket, or -1 on failure. */
int zn_open_stream_socket(int family);

/* A wakeup is a flag for one thread to raise and another to wait for. */
typedef struct zn_wakeup {
    int read_end, write_end;
} zn_wakeup;

bool zn_wakeup_open(zn_wakeup *wakeup);
void zn_wakeup_close(zn_wakeup wakeup);
void zn_wakeup_raise(zn_wakeup wakeup);
void zn_wakeup_lower(zn_wakeup wakeup);

typedef enum { ZN_WOKEN, ZN_SILENT, ZN_HUNG_UP } zn_wait_result;

/* Waits until the flag is raised or the socket's peer has stopped sending, whatever it has left
 * unread. A negative timeout waits for ever. A failure counts as hanging up. */
zn_wait_result zn_wakeup_wait(zn_wakeup wakeup, int socket, int timeout_ms);
/* Tells at once whether the peer has stopped sending, in the same sense. */
bool zn_has_hung_up(int socket);

#endif
