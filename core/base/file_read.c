/* file_read.c: reads a whole file or pipe, as bytes or as text. iconv converts UTF-16 and UTF-32.
 */
#include <iconv.h>
#include <sys/stat.h>

#include "zinc_error.h"
#include "zinc_file.h"
#include "zinc_utf8.h"

enum { DEFAULT_MAX_MIB = 16 };

const char *zn_file_name(const char *path) {
    return path ? path : "standard input";
}

/* Reads a file, and stops soon after `enough` bytes. */
static zn_status read_until(const char *path, size_t enough, zn_buffer *out, zn_error *err) {
    FILE *stream = path ? fopen(path, "rbe") : stdin;
    if (!stream) return zn_file_fail(err, "read", path);
    char chunk[16384];
    size_t got;
    do {
        got = fread(chunk, 1, sizeof chunk, stream);
        zn_buffer_append(out, chunk, got);
    } while (got == sizeof chunk && !out->failed && out->size <= enough);
    zn_status st = ferror(stream) ? zn_file_fail(err, "read", zn_file_name(path)) : ZN_OK;
    if (path) fclose(stream);
    return out->failed ? zn_out_of_memory(err) : st;
}

zn_status zn_file_read(const char *path, zn_buffer *out, zn_error *err) {
    return read_until(path, SIZE_MAX, out, err);
}

/* Returns iconv's name for the encoding, or NULL for UTF-8. UTF-16 with no byte order mark shows by
 * the zero halves of its first character and of a later one. */
static const char *wide_encoding(zn_str raw) {
    if (raw.size >= 4 && memcmp(raw.data, "\xff\xfe\0\0", 4) == 0) return "UTF-32LE";
    if (raw.size >= 4 && memcmp(raw.data, "\0\0\xfe\xff", 4) == 0) return "UTF-32BE";
    if (zn_str_starts_with(raw, "\xff\xfe")) return "UTF-16LE";
    if (zn_str_starts_with(raw, "\xfe\xff")) return "UTF-16BE";
    if (raw.size < 4 || raw.size % 2 || !raw.data[0] == !raw.data[1] ||
        !memchr(raw.data + 2, 0, raw.size - 2))
        return NULL;
    return raw.data[0] ? "UTF-16LE" : "UTF-16BE";
}

static zn_status convert_to_utf8(zn_buffer *text, const char *encoding, const char *name,
                                 zn_error *err) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return zn_fail(err, ZN_UNSUPPORTED,
                       "%.700s is %s, which the C library cannot convert here; save it as UTF-8",
                       name, encoding);
    zn_buffer converted = {0};
    size_t left = text->size, room = text->size / 2 * 3;
    char *from = text->data, *to = zn_buffer_extend(&converted, room);
    if (to) iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    size_t n_read = text->size - left;
    zn_buffer_free(text);
    *text = converted;
    if (!to) return zn_out_of_memory(err);
    zn_buffer_truncate(text, text->size - room);
    if (left == 0) return ZN_OK;
    return zn_fail(err, ZN_BAD_FILE, "%.700s starts as %s, but byte %zu is not; save it as UTF-8",
                   name, encoding, n_read + 1);
}

static size_t line_at(zn_str text, size_t offset) {
    size_t line = 1;
    for (size_t i = 0; i < offset; i++) line += text.data[i] == '\n';
    return line;
}

static zn_status check_text(zn_str text, const char *name, zn_error *err) {
    size_t valid = zn_utf8_valid_size(text), before_nul = strlen(text.data);
    if (before_nul < text.size)
        return zn_fail(err, ZN_BAD_FILE,
                       "%.700s is not text: line %zu has a NUL byte, as binary files and UTF-16 "
                       "do; save it as UTF-8",
                       name, line_at(text, before_nul));
    if (valid == text.size) return ZN_OK;
    return zn_fail(err, ZN_BAD_FILE,
                   "%.700s is not UTF-8: line %zu has the byte 0x%02X, as Latin-1 or Windows-1252 "
                   "might; save it as UTF-8, or convert it with iconv",
                   name, line_at(text, valid), (uint8_t)text.data[valid]);
}

static void drop_byte_order_mark(zn_buffer *text) {
    static const char mark[] = "\xef\xbb\xbf";
    if (!zn_str_starts_with(zn_buffer_str(text), mark)) return;
    memmove(text->data, text->data + strlen(mark), text->size - strlen(mark));
    zn_buffer_truncate(text, text->size - strlen(mark));
}

static void unify_line_ends(zn_buffer *text) {
    size_t size = 0, end = text->size - zn_str_ends_with(zn_buffer_str(text), "\x1a");
    for (size_t i = 0; i < end; i++) {
        bool is_return = text->data[i] == '\r';
        if (!is_return || text->data[i + 1] != '\n')
            text->data[size++] = (char)(is_return ? '\n' : text->data[i]);
    }
    zn_buffer_truncate(text, size);
}

zn_status zn_file_read_text(const char *path, zn_text_options options, zn_buffer *out,
                            zn_error *err) {
    const char *name = zn_file_name(path);
    size_t max_mib = options.max_mib ? options.max_mib : DEFAULT_MAX_MIB;
    struct stat info;
    bool too_long = path && stat(path, &info) == 0 && (uint64_t)info.st_size > max_mib << 20;
    zn_status st = too_long ? ZN_OK : read_until(path, max_mib << 20, out, err);
    if (st == ZN_OK && (too_long || out->size > max_mib << 20))
        st = zn_fail(err, ZN_BAD_FILE,
                     "%.700s is over %zu MiB long; check that it is the right file", name, max_mib);
    const char *encoding = wide_encoding(zn_buffer_str(out));
    if (st == ZN_OK && encoding) st = convert_to_utf8(out, encoding, name, err);
    if (st == ZN_OK) drop_byte_order_mark(out);
    if (st == ZN_OK && !options.keeps_line_ends) unify_line_ends(out);
    if (st == ZN_OK && !options.unchecked) st = check_text(zn_buffer_str(out), name, err);
    if (st != ZN_OK) zn_buffer_free(out);
    return st;
}
