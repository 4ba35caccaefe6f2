#pragma once

#include <optional>
#include <string_view>

namespace nvmeofd::rdma {

/// How queue pairs are created, connected and posted to.
enum class Provider {
    automatic,  ///< mlx5_dv where the device has it, else verbs
    verbs,      ///< rdma_cm owns the queue pair's states; ibv_post_send
    mlx5_dv,    ///< as verbs_ex, created through mlx5 direct verbs
    verbs_ex,   ///< we own the states; ibv_wr_*
};

/// "auto", "verbs", "verbs_ex" or "mlx5_dv".
std::string_view to_string(Provider provider);
std::optional<Provider> parse_provider(std::string_view name);

}  // namespace nvmeofd::rdma
