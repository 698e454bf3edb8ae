/* The peers that this build found. */
#include "peer.h"

extern const peer onednn_peer, openblas_peer;

const peer *const peers[] = {
#ifdef BENCH_HAS_ONEDNN
    &onednn_peer,
#endif
#ifdef BENCH_HAS_OPENBLAS
    &openblas_peer,
#endif
    NULL};
