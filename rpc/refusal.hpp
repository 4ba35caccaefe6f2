#pragma once

#include <string>
#include <vector>

#include "core/error.hpp"

namespace nvmeofd::rpc {

/// Why a request was turned down, in the terms of docs/control-protocol.md. Any other exception is `failed`.
class Refusal : public Error {
public:
    enum class Kind {
        bad_request,
        not_found,
        invalid_config,
        in_use,
        not_ours,
        failed,
        in_flight,
        // Only for volumes.
        exists,
        busy,
        pool_full,
        out_of_range,
        unsupported,
        unreachable,
        forbidden,
    };

    Refusal(Kind kind, const std::string& message, std::vector<std::string> details = {})
        : Error(message), kind_(kind), details_(std::move(details)) {}

    static Refusal from(const std::exception& error) {
        const auto* refusal = dynamic_cast<const Refusal*>(&error);
        return refusal ? *refusal : Refusal(Kind::failed, error.what());
    }

    /// The kind as the protocol spells it. An unknown name is `failed`.
    std::string_view kind_name() const;
    static Kind kind_named(std::string_view name);

    Kind kind() const { return kind_; }
    const std::vector<std::string>& details() const { return details_; }
    void add_detail(std::string detail) { details_.push_back(std::move(detail)); }

private:
    Kind kind_;
    std::vector<std::string> details_;
};

}  // namespace nvmeofd::rpc
