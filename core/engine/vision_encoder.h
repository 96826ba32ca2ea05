/* vision_encoder.h: a projector's graph on its device, which turns pictures into embeddings.
 * Threads: one. */
#ifndef ZN_ENGINE_VISION_ENCODER_H
#define ZN_ENGINE_VISION_ENCODER_H

#include "modules/host.h"
#include "placement/deploy.h"
#include "vision/picture.h"

/* {0} is not loaded. It is pointed into, so is never moved. */
typedef struct zn_vision_encoder {
    const zn_projector *projector;
    zn_watched_file watch;
    zn_model_graph *graph;
    zn_deployment deployment;
    zn_size placed; /* of the tile whose positions are in the ports */
} zn_vision_encoder;

/* Chooses a backend, enters the ledger and loads. `crowded` is as in zn_engine_options. A failure
 * leaves it as {0}. */
zn_status zn_vision_encoder_load(zn_vision_encoder *encoder, const zn_projector *projector,
                                 const zn_settings *settings, zn_ledger *ledger,
                                 zn_memory_set *crowded, zn_error *err);
/* Leaves it as {0}. */
void zn_vision_encoder_clear(zn_vision_encoder *encoder);
/* Writes all of a picture's rows. Between tiles it heeds zn_is_cancelled. */
zn_status zn_vision_encode(zn_vision_encoder *encoder, const zn_picture *picture, float *rows,
                           zn_error *err);

#endif
