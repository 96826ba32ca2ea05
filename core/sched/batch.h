/* batch.h: one step's rows, and how they are written into the graph's inputs.
 * Threads: the scheduler's only. */
#ifndef ZN_SCHED_BATCH_H
#define ZN_SCHED_BATCH_H

#include "runtime/runner.h"
#include "sample/sampler.h"
#include "sched/sequence.h"
#include "state/store.h"

/* One sequence's consecutive rows. Its outputs are those of its last n_outputs rows. */
typedef struct {
    zn_sequence *sequence; /* NULL once that request has ended */
    uint32_t position, n_rows;
    uint32_t first_output, n_outputs;
    bool samples, masked;
} zn_span;

typedef struct {
    zn_span *spans; /* dims[ZN_DIM_SPANS] of them; none while the batch is not in use */
    uint32_t dims[ZN_DIM_COUNT];
    bool samples, wants_logits;
    const float *logits; /* where they arrive, if wanted */
    zn_fence fence;
} zn_batch;

void zn_batch_clear(zn_batch *batch);

/* Appends the sequence's next n_rows positions, so placed, to the batch and to the
 * forward stage's inputs, and counts them as queued. */
void zn_batch_add(zn_batch *batch, zn_sequence *sequence, uint32_t n_rows,
                  const zn_placement *placement, uint32_t page_length, zn_runner *runner);

/* Writes the sample stage's inputs. Penalties need every earlier token, so this comes later. */
void zn_batch_prepare_sampling(zn_batch *batch, const zn_banned *banned, zn_runner *runner);
/* And then their masks, which it asks the requests for. */
void zn_batch_prepare_masks(zn_batch *batch, uint32_t vocab_size, zn_runner *runner);

#endif
