/* Tests atomic files where there are no unnamed ones, as on macOS and NFS. */
#undef _FORTIFY_SOURCE /* It would define open, which this file replaces. */

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "zinc_file.h"

int open(const char *path, int flags, ...) {
    if ((flags & O_TMPFILE) != O_TMPFILE) return openat(AT_FDCWD, path, flags, 0666);
    errno = EOPNOTSUPP;
    return -1;
}

static int count_files(void) {
    int count = 0;
    DIR *folder = opendir(".");
    for (const struct dirent *item; folder && (item = readdir(folder)) != NULL;)
        count += item->d_name[0] != '.';
    if (folder) closedir(folder);
    return count;
}

static void start_writing(zn_atomic_file *file, const char *text) {
    assert_int_equal(zn_atomic_file_open("out", file, NULL), ZN_OK);
    assert_int_equal(zn_atomic_file_write(file, text, strlen(text), NULL), ZN_OK);
    fflush(file->stream);
}

static void test_only_an_abandoned_file_is_deleted(void **state) {
    (void)state;
    char folder[] = "/tmp/zinc-atomic-XXXXXX";
    assert_true(mkdtemp(folder) && chdir(folder) == 0);
    zn_atomic_file living, killed;
    start_writing(&living, "living");
    if (fork() == 0) {
        start_writing(&killed, "killed");
        raise(SIGKILL);
    }
    wait(NULL);
    assert_int_equal(count_files(), 2);

    assert_int_equal(zn_file_write("out", "later", 5, NULL), ZN_OK);
    assert_int_equal(count_files(), 2);
    assert_int_equal(zn_atomic_file_commit(&living, NULL), ZN_OK);
    zn_buffer text = {0};
    assert_int_equal(zn_file_read("out", &text, NULL), ZN_OK);
    assert_string_equal(text.data, "living");
    zn_buffer_free(&text);
    assert_true(unlink("out") == 0 && rmdir(folder) == 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_only_an_abandoned_file_is_deleted)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
