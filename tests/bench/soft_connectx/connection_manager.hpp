// What the host needs of the stand-in for librdmacm. Callers hold the card's lock.
#pragma once

#include <rdma/rdma_cma.h>

#include "tests/bench/host/queue.hpp"

namespace bench::soft_connectx {

rdma_cm_id* request_connection(rdma_cm_id* listener, const PrivateData& data);
void raise_event(rdma_cm_id* id, rdma_cm_event_type type);

/// How many ids of requested connections the target has yet to destroy.
unsigned open_connection_ids();

/// How many ids are bound to the card, listeners included.
size_t ids_on_card();

/// The oldest; null if there is none.
rdma_cm_id* first_listener();

/// Tells every id on the card. The card's next user gets a new context.
void announce_removal();

}  // namespace bench::soft_connectx
