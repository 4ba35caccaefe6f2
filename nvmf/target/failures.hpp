#pragma once

#include "nvmf/target/request.hpp"

/// Error handling for the data path.
namespace nvmeofd::target {

/// What to tell the host of an operation that has failed, or that had to be durable.
Status status_of_operation(Request& request);

/// Whether a request may still do its operation, after its subsystem has changed. A write that is
/// inside the gate and passes this is one that a later fence will wait for.
Status check_access_again(Request& request);

/// Turns a reservation conflict or write protection into a path error if the record is stale, so hosts retry.
Status unless_stale(const Request& request, Status failure);

/// Counts it, and enters it in the controller's error log.
void note_failure(Request& request, Status status);

}  // namespace nvmeofd::target
