/* plan.h: which source tensor becomes which GGUF tensor, and how. Private. */
#ifndef ZN_CONVERT_PLAN_H
#define ZN_CONVERT_PLAN_H

#include "convert/config.h"
#include "convert/safetensors.h"

typedef struct zn_planned_tensor {
    char name[64];
    zn_source_tensor source;
    uint32_t type;
    uint32_t paired_head; /* if not 0, the size of heads whose two halves are to be interleaved */
} zn_planned_tensor;

/* Appends to `plan` a zn_planned_tensor for everything in config's layers, checking each shape.
 * Fails if the files hold a tensor that the architecture does not explain. */
zn_status zn_plan_tensors(const zn_source_config *config, uint32_t source_layers,
                          uint32_t matrix_type, zn_safetensors *files, zn_buffer *plan,
                          zn_error *err);

#endif
