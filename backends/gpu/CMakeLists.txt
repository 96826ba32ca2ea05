add_library(zinc_gpu STATIC
  arguments.c capabilities.c claim.c device.c fuse.c fuse_attention.c fuse_projection.c grids.c heap.c
  in_place.c kernels.c layout.c lower.c lower_attention.c lower_encoder.c lower_hadamard.c lower_projection.c
  fuse_mixture.c lower_mixture.c lower_precise.c lower_recurrent.c lower_rows.c lower_streams.c
  operands.c plan.c profile.c program.c queue.c run.c
  state.c stream.c tunables.c tuner.c upload.c weights.c workload.c
  experts/cache.c experts/mailbox.c experts/mixtures.c experts/pieces.c experts/policy.c
  experts/probe.c experts/store.c experts/transfers.c)
target_include_directories(zinc_gpu PUBLIC include PRIVATE .)
target_link_libraries(zinc_gpu PUBLIC zinc_backend_common PRIVATE Threads::Threads)
