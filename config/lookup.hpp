#pragma once

#include <algorithm>
#include <functional>
#include <iterator>
#include <vector>

namespace nvmeofd::config {

/// The first entry whose `field` is `value`, or null.
template <class List, class Field, class Value>
auto* find_by(List& list, Field field, const Value& value) {
    const auto found = std::ranges::find_if(list, [&](const auto& entry) { return entry.*field == value; });
    return found == std::end(list) ? nullptr : &*found;
}

template <class List, class Value>
bool contains(const List& list, const Value& value) {
    return std::find(std::begin(list), std::end(list), value) != std::end(list);
}

/// The result of `project` for each entry of `list`, as a `Value`.
template <class Value, class List, class Project>
std::vector<Value> collect(const List& list, Project project) {
    std::vector<Value> values;
    values.reserve(std::size(list));
    for (const auto& entry : list) values.emplace_back(std::invoke(project, entry));
    return values;
}

}  // namespace nvmeofd::config
