#pragma once

namespace nvmeofd::state {

/// Gives the map `copy` exactly the keys of `original`, and calls `update(key, original's value, copy's
/// value)` for each. A new value is default-constructed. It is one pass, and allocates only for new keys.
template <class Original, class Copy, class Update>
void match_keys(const Original& original, Copy& copy, Update update) {
    auto kept = copy.begin();
    for (const auto& [key, value] : original) {
        while (kept != copy.end() && kept->first < key) kept = copy.erase(kept);
        if (kept == copy.end() || kept->first != key) kept = copy.try_emplace(kept, key);
        update(key, value, kept++->second);
    }
    copy.erase(kept, copy.end());
}

}  // namespace nvmeofd::state
