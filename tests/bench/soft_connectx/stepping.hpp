// When the card runs. See "How the card is stepped" in tests/bench/README.md.
#pragma once

#include <rdma/rdma_cma.h>

namespace bench::soft_connectx {

void step_before_polls(ibv_context& context);

/// Starts the card's own thread, which lets the host connect when its time has come.
void start_stepping();

}  // namespace bench::soft_connectx
