#include "rdma/provider.hpp"

#include <infiniband/verbs.h>

#include "rdma/mlx5_direct/barriers.hpp"

namespace nvmeofd::rdma {

std::string_view to_string(Provider provider) {
    switch (provider) {
    case Provider::verbs: return "verbs";
    case Provider::verbs_ex: return "verbs_ex";
    case Provider::mlx5_dv: return "mlx5_dv";
    case Provider::mlx5_direct: return "mlx5_direct";
    case Provider::automatic: break;
    }
    return "auto";
}

std::optional<Provider> parse_provider(std::string_view name) {
    for (Provider provider : {Provider::automatic, Provider::verbs, Provider::verbs_ex, Provider::mlx5_dv,
                              Provider::mlx5_direct}) {
        if (name == to_string(provider)) return provider;
    }
    return std::nullopt;
}

std::optional<std::string> mlx5_direct_obstacle() {
    if (!mlx5::has_barriers) return "the provider mlx5_direct runs only on x86-64";
    // With these, libmlx5 makes the card expect a checksum in every entry.
    for (const std::string name : {"MLX5_QP_SIGNATURE", "MLX5_SRQ_SIGNATURE"}) {
        if (std::getenv(name.c_str()))  // NOLINT(concurrency-mt-unsafe): no thread sets a variable
            return "the provider mlx5_direct cannot run with " + name + " in the environment";
    }
    return std::nullopt;
}

bool has_thread_domains(ibv_context* context) {
    ibv_td_init_attr attributes{};
    ibv_td* const domain = ibv_alloc_td(context, &attributes);
    if (domain) ibv_dealloc_td(domain);
    return domain != nullptr;
}

}  // namespace nvmeofd::rdma
