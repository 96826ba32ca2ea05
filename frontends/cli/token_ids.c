/* Reads a file of token ids. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common.h"

static zn_status parse_ids(const zn_buffer *text, const char *path, uint32_t vocab_size,
                           zn_tokens *tokens, zn_error *err) {
    tokens->ids = malloc((text->size / 2 + 1) * sizeof *tokens->ids);
    if (!tokens->ids) return zn_out_of_memory(err);
    static const char separators[] = " \t\r\n,";
    const char *at = text->data + strspn(text->data, separators);
    while (at < text->data + text->size) {
        char *end;
        unsigned long long id = strtoull(at, &end, 10);
        size_t length = strcspn(at, separators);
        if (!isdigit((unsigned char)*at) || end != at + length || id >= vocab_size)
            return zn_fail(err, ZN_BAD_FILE,
                           "%s: '%.*s' is no token id; give numbers from 0 to %u, separated by "
                           "spaces",
                           path, length < 40 ? (int)length : 40, at, vocab_size - 1);
        tokens->ids[tokens->count++] = (int32_t)id;
        at = end + strspn(end, separators);
    }
    if (tokens->count > 0) return ZN_OK;
    return zn_fail(err, ZN_BAD_FILE, "%s has no token ids; zinc tokenize makes them", path);
}

zn_status cli_read_token_ids(const char *path, uint32_t vocab_size, zn_tokens *tokens,
                             zn_error *err) {
    zn_buffer text = {0};
    zn_status st = cli_read_text(path, &text, err);
    if (st == ZN_OK) st = parse_ids(&text, path, vocab_size, tokens, err);
    zn_buffer_free(&text);
    return st;
}
