#pragma once

#include "rdma/work.hpp"

namespace nvmeofd::transport {

/// The low bits of a work request's id. The opcode cannot be used, as it is invalid in a failed completion.
/// The other bits are the address of a Receive or a Command, or 0.
enum WorkKind : uint64_t {
    unsignalled_work = rdma::unsignalled,
    receive_work,
    response_work,
    read_work,
    marker_work,
    segment_write_work,
    segment_read_work,  ///< but for the last of a command, which is read_work
};

inline rdma::WorkId work_id(const void* object, WorkKind kind) {
    return reinterpret_cast<uint64_t>(object) | kind;
}

inline WorkKind kind_of(rdma::WorkId id) {
    return static_cast<WorkKind>(id & 7);
}

/// The subtraction is the one that object_of() needs.
inline bool is_of_kind(rdma::WorkId id, WorkKind kind) {
    return kind_of(id - kind) == 0;
}

template <class T>
T& object_of(rdma::WorkId id, WorkKind kind) {
    return *reinterpret_cast<T*>(id - kind);
}

}  // namespace nvmeofd::transport
