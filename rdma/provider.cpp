#include "rdma/provider.hpp"

namespace nvmeofd::rdma {

std::string_view to_string(Provider provider) {
    switch (provider) {
    case Provider::verbs: return "verbs";
    case Provider::verbs_ex: return "verbs_ex";
    case Provider::mlx5_dv: return "mlx5_dv";
    case Provider::automatic: break;
    }
    return "auto";
}

std::optional<Provider> parse_provider(std::string_view name) {
    for (Provider provider : {Provider::automatic, Provider::verbs, Provider::verbs_ex, Provider::mlx5_dv}) {
        if (name == to_string(provider)) return provider;
    }
    return std::nullopt;
}

}  // namespace nvmeofd::rdma
