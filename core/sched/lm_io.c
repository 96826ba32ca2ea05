/* Resolves the input and output bindings of a language model's graph by their names. */
#include "sched/lm_io.h"

#include "graph/lm.h"
#include "zinc_error.h"

static void *input(const zn_lm_io *io, const char *name) {
    return zn_runner_port(io->runner, zn_graph_port(io->graph, name));
}

uint32_t zn_lm_port_width(const zn_model_graph *graph, const char *port) {
    return graph->values[graph->ports[zn_graph_port(graph, port)].value]->columns;
}

zn_lm_io zn_lm_bind(const zn_model_graph *graph, zn_runner *runner) {
    zn_lm_io io = {.graph = graph,
                   .runner = runner,
                   .index = {.tokens = zn_graph_dim(graph, ZN_DIM_TOKENS),
                             .spans = zn_graph_dim(graph, ZN_DIM_SPANS),
                             .pages = zn_graph_dim(graph, ZN_DIM_PAGES),
                             .outputs = zn_graph_dim(graph, ZN_DIM_OUTPUTS),
                             .edits = zn_graph_dim(graph, ZN_DIM_EDITS),
                             .masks = zn_graph_dim(graph, ZN_DIM_MASKS),
                             .embeddings = zn_graph_dim(graph, ZN_DIM_EMBEDDINGS),
                             .replayed = zn_graph_dim(graph, ZN_DIM_REPLAYED),
                             .short_outputs = zn_graph_dim(graph, ZN_DIM_SHORT_OUTPUTS)},
                   .page_length = graph->groups[ZN_GROUP_FULL].page_length,
                   .logits = zn_graph_port(graph, ZN_PORT_LOGITS),
                   .sampled = zn_graph_port(graph, ZN_PORT_SAMPLED),
                   .sample_stage = zn_graph_stage(graph, ZN_STAGE_SAMPLE)};
    io.vocab_size = zn_lm_port_width(graph, ZN_PORT_LOGITS);
    io.tokens = input(&io, ZN_PORT_TOKENS);
    io.spans = input(&io, ZN_PORT_SPANS);
    io.output_rows = input(&io, ZN_PORT_OUTPUT_ROWS);
    io.controls = input(&io, ZN_PORT_CONTROLS);
    io.edit_ends = input(&io, ZN_PORT_EDIT_ENDS);
    io.edit_ids = input(&io, ZN_PORT_EDIT_IDS);
    io.edits = input(&io, ZN_PORT_EDITS);
    io.mask_rows = input(&io, ZN_PORT_MASK_ROWS);
    io.masks = input(&io, ZN_PORT_MASKS);
    io.positions = input(&io, ZN_PORT_POSITIONS);
    io.cells = input(&io, ZN_PORT_CELLS);
    io.pages = input(&io, ZN_PORT_PAGES);
    io.window_cells = input(&io, ZN_PORT_WINDOW_CELLS);
    io.window_pages = input(&io, ZN_PORT_WINDOW_PAGES);
    io.state_in = input(&io, ZN_PORT_STATE_IN);
    io.state_out = input(&io, ZN_PORT_STATE_OUT);
    io.embeddings = input(&io, ZN_PORT_EMBEDDINGS);
    io.embedding_sources = input(&io, ZN_PORT_EMBEDDING_SOURCES);
    io.embedding_ends = input(&io, ZN_PORT_EMBEDDING_ENDS);
    io.turns = input(&io, ZN_PORT_TURNS);
    io.next_positions = input(&io, ZN_PORT_NEXT_POSITIONS);
    io.previous_cells = input(&io, ZN_PORT_PREVIOUS_CELLS);
    io.ends = input(&io, ZN_PORT_ENDS);
    io.block_starts = input(&io, ZN_PORT_BLOCK_STARTS);
    io.heads = input(&io, ZN_PORT_HEADS);
    io.ngrams = input(&io, ZN_PORT_NGRAMS);
    if (graph->replays) {
        io.records_out = input(&io, ZN_PORT_RECORDS_OUT);
        io.replays = input(&io, ZN_PORT_REPLAYS);
    }
    if (io.heads) io.n_heads = zn_lm_port_width(graph, ZN_PORT_HEADS);
    if (io.embeddings) io.embedding_width = zn_lm_port_width(graph, ZN_PORT_EMBEDDINGS);
    return io;
}

zn_status zn_lm_submit(const zn_lm_io *io, uint32_t stage, const zn_lm_dims *counts,
                       zn_port_set wanted, zn_fence *fence, zn_error *err) {
    const struct {
        uint32_t index, count;
    } given[] = {
        {io->index.tokens, counts->tokens},
        {io->index.spans, counts->spans},
        {io->index.pages, counts->pages},
        {io->index.outputs, counts->outputs},
        {io->index.edits, counts->edits},
        {io->index.masks, counts->masks},
        {io->index.embeddings, counts->embeddings},
        {io->index.replayed, counts->replayed},
        {io->index.short_outputs, counts->short_outputs},
    };
    uint32_t dims[ZN_MAX_DIMS] = {0};
    for (size_t i = 0; i < ZN_COUNT(given); i++)
        if (given[i].index != ZN_NONE) dims[given[i].index] = given[i].count;
    return zn_runner_submit(io->runner, stage, dims, wanted, fence, err);
}
