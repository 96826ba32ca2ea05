/* names.h: which names may become part of a path or an address. Private. Threads: any. */
#ifndef ZN_CATALOG_NAMES_H
#define ZN_CATALOG_NAMES_H

#include <stdbool.h>
#include <stddef.h>

#include "zinc_catalog.h"

#define ZN_MAX_PARTS 1000 /* files of one model */

/* Copies into a char array all of the text, or nothing. Accepts NULL as "". */
#define ZN_COPY(array, text) zn_copy_text((array), sizeof(array), (text))
bool zn_copy_text(char *out, size_t capacity, const char *text);

bool zn_ends_with(const char *text, const char *suffix);
bool zn_is_hex(const char *text, size_t digits);
/* A SHA-256, or Git's SHA-1 of a blob. */
bool zn_is_digest(const char *text);
/* Letters, digits and "._-", starting with neither '.' nor '-'. */
bool zn_is_plain_name(const char *text);
bool zn_is_id(const char *text);
/* Relative, with no control character and no step that is empty, "." or "..". */
bool zn_is_remote_path(const char *path);
/* For NAME-00002-of-00003.gguf, 3, with NAME's length in *stem and 2 in *number. Else 0. */
unsigned zn_split_count(const char *path, size_t *stem, unsigned *number);
/* Replaces with '?' what is not printable ASCII, in text that a server chose. */
void zn_make_printable(char *text);

typedef struct zn_repo_name {
    char owner[100], name[100], tag[128]; /* the tag may be "" */
} zn_repo_name;

bool zn_repo_name_parse(const char *text, zn_repo_name *out);
/* hf--OWNER-NAME--TAG, or with `joint` in place of the middle dash. False if it is too long. */
bool zn_repo_name_id(const zn_repo_name *name, const char *joint, char id[ZN_CATALOG_ID_MAX]);

#endif
