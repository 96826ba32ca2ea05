/* replay.h: rolls recurrent layers back with no state for each draft. A step stores its state
 * before its drafts, and keeps only their inputs, as records. The next step replays the accepted
 * ones once it has loaded the state. Threads: as graph.h. */
#ifndef ZN_GRAPH_REPLAY_H
#define ZN_GRAPH_REPLAY_H

#include "graph/graph.h"

/* Gives a whole graph's recurrent nodes the operands of replay, or takes them away. `replays` then
 * says whether they have them: all must be able to, and some must be the model's own layers. */
zn_status zn_graph_set_replay(zn_model_graph *graph, bool is_wanted, zn_error *err);

#endif
