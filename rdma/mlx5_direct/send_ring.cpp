#include "rdma/mlx5_direct/send_ring.hpp"

#include <bit>
#include <string_view>

namespace nvmeofd::rdma::mlx5 {
namespace {

/// libmlx5's switch, for machines on which write combining is slow or broken.
bool blue_flame_is_allowed() {
    const char* const shut_up =
        std::getenv("MLX5_SHUT_UP_BF");  // NOLINT(concurrency-mt-unsafe): no thread sets a variable
    return !shut_up || shut_up == std::string_view("0");
}

}  // namespace

SendRing::SendRing(const mlx5dv_qp& rings, uint32_t number, uint32_t& doorbell_offset)
    : entries_(static_cast<Entry*>(rings.sq.buf)),
      mask_(rings.sq.wqe_cnt - 1),
      number_(htobe32(number << 8)),
      blue_flame_(rings.bf.size >= sizeof(Entry) && blue_flame_is_allowed()),
      half_bytes_(rings.bf.size),
      record_(rings.dbrec + MLX5_SND_DBR),
      register_(static_cast<std::byte*>(rings.bf.reg)),
      doorbell_offset_(doorbell_offset),
      ids_(rings.sq.wqe_cnt, unsignalled) {}

/// BlueFlame: a lone entry goes to the register whole, which saves the card a read of memory. memcpy() would
/// not do, as it may store in any order and width. libmlx5 leaves out an entry that has only its control
/// segment.
void SendRing::copy_to_register(std::byte* half, const Entry& entry) {
    const auto words = std::bit_cast<std::array<uint64_t, sizeof entry / 8>>(entry);
    if ((be32toh(entry.number_and_size) & 0xff) == 1) return write_register(half, words[0]);
#pragma GCC unroll 8
    for (size_t index = 0; index < words.size(); ++index) write_register(half + 8 * index, words[index]);
}

}  // namespace nvmeofd::rdma::mlx5
