/* Reads JPEG through libjpeg-turbo. */
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "image/formats.h"
#include "zinc_error.h"

/* Each scan of a progressive file costs a pass over the image. Encoders write about ten. */
#define MAX_SCANS 100

typedef struct {
    struct jpeg_decompress_struct jpeg; /* first, so that its pointer leads back here */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf failure;
    zn_raster *raster;
    zn_status status;
} reader;

static void give_up(j_common_ptr jpeg) {
    reader *r = (reader *)jpeg;
    char cause[JMSG_LENGTH_MAX];
    r->errors.format_message(jpeg, cause);
    r->status = r->errors.msg_code == JERR_OUT_OF_MEMORY ? zn_out_of_memory(r->raster->err)
                                                         : zn_raster_damaged(r->raster, cause);
    longjmp(r->failure, 1);
}

/* After these warnings the library would make up the pixels that it lacks. */
static void judge_message(j_common_ptr jpeg, int level) {
    const reader *r = (reader *)jpeg;
    int code = r->errors.msg_code;
    if (level < 0 && (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                      code == JWRN_MUST_RESYNC || code == JWRN_ARITH_BAD_CODE ||
                      (code == JWRN_JPEG_EOF && (r->jpeg.progressive_mode || r->jpeg.arith_code))))
        give_up(jpeg);
}

static void count_scans(j_common_ptr jpeg) {
    reader *r = (reader *)jpeg;
    if (r->jpeg.input_scan_number <= MAX_SCANS) return;
    r->status =
        zn_fail(r->raster->err, ZN_BAD_ARGUMENT,
                "it is a JPEG file of over %d scans; save it again as a baseline one", MAX_SCANS);
    longjmp(r->failure, 1);
}

/* Reads an APP1 segment in place, since the library takes quadratic time to save a list of them.
 * One that comes after the header is too late to turn the image. */
static boolean read_exif(j_decompress_ptr jpeg) {
    zn_raster *raster = ((reader *)jpeg)->raster;
    const zn_str rest = {(const char *)jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer};
    size_t size = rest.size < 2 ? SIZE_MAX : zn_read_unsigned(rest.data, 2, true);
    if (size > rest.size) ERREXIT(jpeg, JERR_INPUT_EOF);
    if (size < 2) size = 2; /* The size counts its own bytes. */
    if (raster->size.width == 0) zn_raster_read_exif(raster, (zn_str){rest.data + 2, size - 2});
    jpeg->src->skip_input_data(jpeg, (long)size);
    return TRUE;
}

/* Files store the inks inverted, as Adobe's programs do. */
static void cmyk_to_rgba(uint8_t *row, size_t width) {
    for (uint8_t *pixel = row; pixel < row + 4 * width; pixel += 4) {
        for (size_t c = 0; c < 3; c++) pixel[c] = (uint8_t)((pixel[c] * pixel[3] + 127) / 255);
        pixel[3] = 255;
    }
}

static zn_status read_pixels(reader *r, zn_str file) {
    struct jpeg_decompress_struct *jpeg = &r->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &r->progress;
    jpeg_mem_src(jpeg, (const unsigned char *)file.data, file.size);
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, read_exif);
    jpeg_read_header(jpeg, TRUE);
    zn_status st = zn_raster_begin(r->raster, jpeg->image_width, jpeg->image_height);
    if (!r->raster->rgba) return st;
    if (jpeg->out_color_space != JCS_CMYK) jpeg->out_color_space = JCS_EXT_RGBA;
    jpeg_start_decompress(jpeg);
    for (size_t y = 0; y < jpeg->output_height; y++) {
        JSAMPROW row = r->raster->rgba + y * jpeg->output_width * 4;
        jpeg_read_scanlines(jpeg, &row, 1);
        if (jpeg->out_color_space == JCS_CMYK) cmyk_to_rgba(row, jpeg->output_width);
    }
    return ZN_OK;
}

static void read_guarded(reader *r, zn_str file) {
    if (setjmp(r->failure) == 0) r->status = read_pixels(r, file);
}

zn_status zn_read_jpeg(zn_str file, zn_raster *raster) {
    reader r = {.raster = raster, .progress.progress_monitor = count_scans};
    r.jpeg.err = jpeg_std_error(&r.errors);
    r.errors.error_exit = give_up;
    r.errors.emit_message = judge_message;
    read_guarded(&r, file);
    jpeg_destroy_decompress(&r.jpeg);
    return r.status;
}
