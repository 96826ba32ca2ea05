/* graph_check.h: what must hold of any graph that a file leads to. Threads: libFuzzer's one. */
#ifndef FUZZ_GRAPH_CHECK_H
#define FUZZ_GRAPH_CHECK_H

#include "gguf/gguf.h"
#include "graph/graph.h"

/* Every operand exists, and a weight that starts in a tensor of the file ends in it too. */
void fuzz_check_graph(const zn_model_graph *graph, const zn_gguf *file);
/* Returns the columns of the port's value, or 0 if the graph has no such port. */
uint32_t fuzz_port_width(const zn_model_graph *graph, const char *port);

#endif
