#pragma once

#include <array>

#include "core/endpoint.hpp"
#include "core/units.hpp"
#include "nvmf/spec/capsule.hpp"

namespace nvmeofd::spec {

/// What Identify Controller and the log pages report differently for each transport.
struct TransportTraits {
    uint8_t type;                            ///< TRTYPE
    std::array<uint8_t, 3> address_subtype;  ///< the first bytes of TSAS; the rest are zero
    uint32_t sgl_support;                    ///< SGLS
    uint8_t sgl_descriptors;                 ///< MSDBD
    uint32_t in_capsule_bytes;               ///< must not shrink in a later release: Linux reads it once
};

inline constexpr TransportTraits rdma_traits{
    .type = NVMF_TRTYPE_RDMA,
    .address_subtype = {NVMF_RDMA_QPTYPE_CONNECTED, NVMF_RDMA_PRTYPE_NOT_SPECIFIED, NVMF_RDMA_CMS_RDMA_CM},
    .sgl_support = 1 << 0 | 1 << 2 | 1 << 20,  // SGLs; keyed; offsets into the capsule
    .sgl_descriptors = 16,
    .in_capsule_bytes = 4 * KiB};

inline constexpr TransportTraits tcp_traits{
    .type = NVMF_TRTYPE_TCP,
    .sgl_support = 1 << 0 | 1 << 20,  // SGLs; offsets into the capsule
    .sgl_descriptors = 1,
    .in_capsule_bytes = 16 * KiB};

constexpr const TransportTraits& traits_of(Transport transport) {
    constexpr std::array by_transport{&rdma_traits, &tcp_traits};
    return *by_transport.at(static_cast<size_t>(transport));
}

}  // namespace nvmeofd::spec
