/* Tells an image's format by its first bytes, holds it to the limits, and applies its EXIF
 * orientation and its alpha channel. */
#include <pthread.h>
#include <stdlib.h>

#include "image/formats.h"
#include "zinc_error.h"
#include "zinc_memory.h"

/* One of the largest images takes 448 MiB while it is decoded. */
#define MAX_DECODES 2
#define ORIENTATION_TAG 0x0112

/* ---- For the readers ---- */

zn_status zn_raster_begin(zn_raster *r, uint32_t width, uint32_t height) {
    if (width == 0 || height == 0) return zn_raster_damaged(r, "it has no pixels");
    if (width > ZN_MAX_IMAGE_SIDE || height > ZN_MAX_IMAGE_SIDE ||
        width * height > ZN_MAX_IMAGE_PIXELS)
        return zn_fail(
            r->err, ZN_BAD_ARGUMENT,
            "it is %u x %u pixels, but the most is %d a side and %d in all; scale it down", width,
            height, ZN_MAX_IMAGE_SIDE, ZN_MAX_IMAGE_PIXELS);
    r->size = (zn_size){width, height};
    if (!r->wants_pixels) return ZN_OK;
    r->rgba = calloc((size_t)width * height, 4);
    return r->rgba ? ZN_OK : zn_out_of_memory(r->err);
}

zn_status zn_raster_damaged(const zn_raster *r, const char *cause) {
    return zn_fail(r->err, ZN_BAD_ARGUMENT,
                   "it is a damaged or incomplete %s file (%.100s); save or send it again",
                   r->format, cause);
}

void zn_raster_read_exif(zn_raster *r, zn_str block) {
    enum { PREFIX = 6, HEADER = 8, ENTRY = 12 };
    if (block.size >= PREFIX && zn_str_starts_with(block, "Exif"))
        block = (zn_str){block.data + PREFIX, block.size - PREFIX};
    bool big = zn_str_starts_with(block, "MM");
    if (block.size < HEADER || (!big && !zn_str_starts_with(block, "II"))) return;
    size_t at = zn_read_unsigned(block.data + 4, 4, big);
    if (at > block.size - 2) return;
    uint32_t n_entries = zn_read_unsigned(block.data + at, 2, big);
    for (at += 2; n_entries-- > 0 && block.size - at >= ENTRY; at += ENTRY) {
        uint32_t value = zn_read_unsigned(block.data + at + 8, 2, big);
        if (zn_read_unsigned(block.data + at, 2, big) == ORIENTATION_TAG && value >= 1 &&
            value <= 8)
            r->orientation = value;
    }
}

/* ---- Formats ---- */

static const struct {
    const char *name;
    size_t offset;
    const char *magic;
    zn_format_reader *read; /* NULL for a format that is only named */
} formats[] = {
    {"PNG", 0, "\x89PNG", zn_read_png},
    {"JPEG", 0, "\xff\xd8\xff", zn_read_jpeg},
    {"WebP", 8, "WEBP", zn_read_webp},
    {"GIF", 0, "GIF8", zn_read_gif},
    {"AVIF", 4, "ftypavi", NULL},
    {"HEIC", 4, "ftyphe", NULL},
    {"HEIC", 4, "ftypmif", NULL},
    {"PDF", 0, "%PDF", NULL},
    {"SVG", 0, "<svg", NULL},
    {"SVG or other XML", 0, "<?xml", NULL},
    {"TIFF", 0, "II*", NULL},
    {"TIFF", 0, "MM", NULL},
    {"BMP", 0, "BM", NULL},
};

static zn_status read_raster(zn_str file, zn_raster *r) {
    r->orientation = 1;
    if (file.size == 0)
        return zn_fail(r->err, ZN_BAD_ARGUMENT, "it is empty; save or send it again");
    for (size_t i = 0; i < ZN_COUNT(formats); i++) {
        size_t at = formats[i].offset;
        if (file.size < at ||
            !zn_str_starts_with((zn_str){file.data + at, file.size - at}, formats[i].magic))
            continue;
        r->format = formats[i].name;
        if (formats[i].read) return formats[i].read(file, r);
        break;
    }
    return zn_fail(r->err, ZN_BAD_ARGUMENT,
                   "its format is %s; convert it to PNG, JPEG, WebP or GIF",
                   r->format ? r->format : "unknown");
}

/* ---- Orientation and alpha ---- */

static bool is_transposed(const zn_raster *r) {
    return r->orientation >= 5;
}

static zn_size upright_size(const zn_raster *r) {
    return is_transposed(r) ? (zn_size){r->size.height, r->size.width} : r->size;
}

static void flatten(const zn_raster *r, uint8_t *rgb) {
    /* These have a bit for each orientation that reads the source's columns, or rows, backwards. */
    enum { FROM_RIGHT = 1 << 2 | 1 << 3 | 1 << 7 | 1 << 8 };
    enum { FROM_BOTTOM = 1 << 3 | 1 << 4 | 1 << 6 | 1 << 7 };
    ptrdiff_t across = 4, down = 4 * (ptrdiff_t)r->size.width;
    const uint8_t *first = r->rgba;
    if (FROM_RIGHT >> r->orientation & 1) {
        first += across * (r->size.width - 1);
        across = -across;
    }
    if (FROM_BOTTOM >> r->orientation & 1) {
        first += down * (r->size.height - 1);
        down = -down;
    }
    const zn_size size = upright_size(r);
    ptrdiff_t x_step = is_transposed(r) ? down : across, y_step = is_transposed(r) ? across : down;
    for (ptrdiff_t y = 0; y < size.height; y++) {
        for (ptrdiff_t x = 0; x < size.width; x++, rgb += 3) {
            const uint8_t *pixel = first + (y * y_step + x * x_step);
            uint32_t alpha = pixel[3];
            memcpy(rgb, pixel, 3);
            for (size_t c = 0; c < 3 && alpha < 255; c++)
                rgb[c] = (uint8_t)((pixel[c] * alpha + 255 * (255 - alpha) + 127) / 255);
        }
    }
}

/* ---- Whole files ---- */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t decode_ended = PTHREAD_COND_INITIALIZER;
static int n_decodes;

static void count_decodes(int change) {
    pthread_mutex_lock(&lock);
    while (n_decodes + change > MAX_DECODES) pthread_cond_wait(&decode_ended, &lock);
    n_decodes += change;
    pthread_cond_broadcast(&decode_ended);
    pthread_mutex_unlock(&lock);
}

zn_status zn_measure_image(zn_str file, zn_size *out, zn_error *err) {
    zn_raster r = {.err = err};
    zn_status st = read_raster(file, &r);
    *out = upright_size(&r);
    return st;
}

zn_status zn_decode_image(zn_str file, zn_pixels *out, zn_error *err) {
    zn_raster r = {.wants_pixels = true, .err = err};
    count_decodes(1);
    zn_status st = read_raster(file, &r);
    *out = (zn_pixels){upright_size(&r), NULL};
    if (st == ZN_OK) out->rgb = zn_allocate_to_fill((size_t)r.size.width * r.size.height * 3);
    if (out->rgb) flatten(&r, out->rgb);
    free(r.rgba);
    count_decodes(-1);
    return st != ZN_OK || out->rgb ? st : zn_out_of_memory(err);
}
