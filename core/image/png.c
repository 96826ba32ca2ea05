/* Reads PNG through libpng, with no gamma or colour profile, as the models' makers do. */
#include <png.h>

#include "image/formats.h"
#include "zinc_error.h"

/* After the last row, the library reads on to the checksums. It would inflate any amount of surplus
 * data on the way, to a thousand times its size, so the image counts as whole after so many bytes.
 */
enum { MAX_SURPLUS = 1024 };

typedef struct {
    zn_str rest;
    zn_raster *raster;
    zn_status status;
    size_t n_surplus;
} reader;

static bool has_all_rows(png_const_structp png, const zn_raster *raster) {
    return raster->rgba && (png_get_current_row_number(png) >= raster->size.height ||
                            png_get_current_pass_number(png) >= PNG_INTERLACE_ADAM7_PASSES);
}

static void give_bytes(png_structp png, png_bytep out, size_t size) {
    reader *r = png_get_io_ptr(png);
    zn_str *rest = &r->rest;
    if (has_all_rows(png, r->raster) && (r->n_surplus += size) > MAX_SURPLUS) png_longjmp(png, 1);
    if (size > rest->size) png_error(png, "it ends too soon");
    memcpy(out, rest->data, size);
    *rest = (zn_str){rest->data + size, rest->size - size};
}

static void give_up(png_structp png, png_const_charp cause) {
    reader *r = png_get_error_ptr(png);
    r->status = strcasestr(cause, "memory") ? zn_out_of_memory(r->raster->err)
                                            : zn_raster_damaged(r->raster, cause);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, png_const_charp warning) {
    (void)png, (void)warning;
}

/* The chunk may follow the pixels, where libpng would find it only by decoding them. */
static void find_exif(zn_str file, zn_raster *raster) {
    enum { SIGNATURE = 8, HEAD = 8, CRC = 4 };
    for (size_t at = SIGNATURE; at + HEAD <= file.size;) {
        size_t size = zn_read_unsigned(file.data + at, 4, true);
        if (size > file.size - at - HEAD) return;
        if (memcmp(file.data + at + 4, "eXIf", 4) == 0)
            zn_raster_read_exif(raster, (zn_str){file.data + at + HEAD, size});
        at += HEAD + size + CRC;
    }
}

static zn_status read_pixels(png_structp png, png_infop info, zn_raster *raster) {
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    /* Compressed text and profiles are of no use here, and could be huge. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    zn_status st =
        zn_raster_begin(raster, png_get_image_width(png, info), png_get_image_height(png, info));
    if (!raster->rgba) return st;
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 255, PNG_FILLER_AFTER);
    int n_passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < n_passes; pass++)
        for (size_t y = 0; y < raster->size.height; y++)
            png_read_row(png, raster->rgba + y * raster->size.width * 4, NULL);
    return ZN_OK;
}

static void read_guarded(png_structp png, png_infop info, reader *r) {
    if (setjmp(png_jmpbuf(png)) == 0) r->status = read_pixels(png, info, r->raster);
}

zn_status zn_read_png(zn_str file, zn_raster *raster) {
    reader r = {file, raster, .status = ZN_OK};
    find_exif(file, raster);
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &r, give_up, ignore_warning);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &r, give_bytes);
    if (info) read_guarded(png, info, &r);
    zn_status st = info ? r.status : zn_out_of_memory(raster->err);
    png_destroy_read_struct(&png, &info, NULL);
    return st;
}
