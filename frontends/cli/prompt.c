/* Joins piped input and the prompt on the command line into one text. */
#include "prompt.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common.h"

enum { PATIENCE_MS = 2000 };

/* A slow writer cannot be told from one that will never write. Going on without it would lose its
 * text, so this only says what zinc is waiting for. */
static void explain_a_wait(void) {
    if (poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, PATIENCE_MS) == 0)
        zn_log(ZN_LOG_WARNING, "zinc",
               "waiting for standard input, which is an open pipe; if nothing will come, run zinc "
               "with </dev/null");
}

bool cli_has_piped_input(void) {
    explain_a_wait();
    return ungetc(getc(stdin), stdin) != EOF;
}

/* A device is not meant as input: it is the terminal, or the unreadable /dev/null of nohup. */
static bool input_is_redirected(void) {
    struct stat input;
    return fstat(STDIN_FILENO, &input) == 0 &&
           (S_ISFIFO(input.st_mode) || S_ISSOCK(input.st_mode) || S_ISREG(input.st_mode));
}

zn_status cli_read_prompt(const char *given, bool raw, zn_buffer *prompt, zn_error *err) {
    if (!given || input_is_redirected()) {
        explain_a_wait();
        zn_status st = raw ? cli_read_verbatim("-", prompt, err) : cli_read_text("-", prompt, err);
        if (st != ZN_OK) return st;
    }
    /* The last newline, and any blank lines after it, end the file and not the message. */
    while (!raw && prompt->size > 0 && strchr(" \t\n", prompt->data[prompt->size - 1]))
        zn_buffer_truncate(prompt, prompt->size - 1);
    if (given && *given)
        zn_buffer_printf(prompt, "%s%s", prompt->size && !raw ? "\n\n" : "", given);
    if (prompt->failed) return zn_out_of_memory(err);
    if (prompt->size > 0) return ZN_OK;
    return zn_fail(err, ZN_BAD_ARGUMENT,
                   "the prompt is empty; give one as an argument, or pipe one in");
}
