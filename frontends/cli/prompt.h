/* prompt.h: the one prompt of zinc run, from its argument and its standard input.
 * Threads: the main thread. */
#ifndef CLI_PROMPT_H
#define CLI_PROMPT_H

#include "zinc_buffer.h"

/* Tells whether standard input, which is no terminal, has any bytes. It may wait for them. */
bool cli_has_piped_input(void);
/* Fills an empty buffer with what is piped in, followed by `given`, which may be NULL. A raw prompt
 * keeps its bytes and has nothing between the two. */
zn_status cli_read_prompt(const char *given, bool raw, zn_buffer *prompt, zn_error *err);

#endif
