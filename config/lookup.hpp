#pragma once

#include <algorithm>
#include <iterator>

namespace nvmeofd::config {

/// The first entry whose `field` is `value`, or null.
template <class List, class Field, class Value>
auto* find_by(List& list, Field field, const Value& value) {
    const auto found = std::find_if(std::begin(list), std::end(list),
                                    [&](const auto& entry) { return entry.*field == value; });
    return found == std::end(list) ? nullptr : &*found;
}

template <class List, class Value>
bool contains(const List& list, const Value& value) {
    return std::find(std::begin(list), std::end(list), value) != std::end(list);
}

}  // namespace nvmeofd::config
