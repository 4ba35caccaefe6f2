#pragma once

#include <optional>
#include <string>
#include <string_view>

struct ibv_context;

namespace nvmeofd::rdma {

/// How queue pairs are created, connected and posted to.
enum class Provider {
    automatic,    ///< mlx5_dv where the device has it, else verbs
    verbs,        ///< rdma_cm owns the queue pair's states; ibv_post_send
    mlx5_dv,      ///< as verbs_ex, created through mlx5 direct verbs
    verbs_ex,     ///< we own the states; ibv_wr_*
    mlx5_direct,  ///< as mlx5_dv, but we write and read the rings ourselves
};

/// "auto", "verbs", "verbs_ex", "mlx5_dv" or "mlx5_direct".
std::string_view to_string(Provider provider);
std::optional<Provider> parse_provider(std::string_view name);

/// Why this process cannot use mlx5_direct on any device, if there is a reason.
std::optional<std::string> mlx5_direct_obstacle();

/// mlx5_direct needs them. Before rdma-core 60, mlx5 has none on a machine without write combining.
bool has_thread_domains(ibv_context* context);

}  // namespace nvmeofd::rdma
