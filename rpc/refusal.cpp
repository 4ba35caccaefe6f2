#include "rpc/refusal.hpp"

#include <algorithm>
#include <array>

namespace nvmeofd::rpc {
namespace {

constexpr std::array<std::string_view, 14> kind_names{
    "bad_request", "not_found", "invalid_config", "in_use",       "not_ours",    "failed",      "in_flight",
    "exists",      "busy",      "pool_full",      "out_of_range", "unsupported", "unreachable", "forbidden"};

}  // namespace

std::string_view Refusal::kind_name() const {
    return kind_names.at(static_cast<size_t>(kind_));
}

Refusal::Kind Refusal::kind_named(std::string_view name) {
    const auto found = std::ranges::find(kind_names, name);
    return found == kind_names.end() ? Kind::failed : static_cast<Kind>(found - kind_names.begin());
}

}  // namespace nvmeofd::rpc
