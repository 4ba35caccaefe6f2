#pragma once

#include <mutex>
#include <set>

#include "rpc/refusal.hpp"

namespace nvmeofd::rpc {

/// The names that operations are working on. Any thread may call it.
class Claims {
public:
    /// It keeps other operations off its names for as long as it exists.
    class [[nodiscard]] Claim {
    public:
        /// Never waits: it throws `busy` if one of the names is claimed.
        Claim(Claims& claims, std::set<std::string> names) : claims_(claims), names_(std::move(names)) {
            const std::lock_guard lock(claims_.mutex_);
            for (const std::string& name : names_) {
                if (claims_.names_.contains(name))
                    throw Refusal(Refusal::Kind::busy, "another operation is under way on " + name);
            }
            claims_.names_.insert(names_.begin(), names_.end());
        }
        Claim(const Claim&) = delete;
        Claim& operator=(const Claim&) = delete;
        ~Claim() {
            const std::lock_guard lock(claims_.mutex_);
            for (const std::string& name : names_) claims_.names_.erase(name);
        }

    private:
        Claims& claims_;
        const std::set<std::string> names_;
    };

    Claim claim(std::set<std::string> names) { return {*this, std::move(names)}; }

private:
    std::mutex mutex_;
    std::set<std::string> names_;
};

}  // namespace nvmeofd::rpc
