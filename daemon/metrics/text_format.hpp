#pragma once

#include <fmt/format.h>
#include <string>

/// Prometheus's text exposition format, version 0.0.4.
namespace nvmeofd::metrics {

/// `name="value"`, with the value escaped. Different values stay different.
std::string label(std::string_view name, std::string_view value);

class Page {
public:
    /// Each starts a family, and leaves out the prefix "nvmeofd_". The samples that follow belong to it.
    void counter(std::string_view name, std::string_view help) { family(name, "counter", help); }
    void gauge(std::string_view name, std::string_view help) { family(name, "gauge", help); }
    void histogram(std::string_view name, std::string_view help) { family(name, "histogram", help); }

    /// `labels` are joined by commas.
    template <class Number>
    void sample(std::string_view labels, Number value, std::string_view suffix = {}) {
        text_.append(name_).append(suffix);
        if (!labels.empty()) text_.append("{").append(labels).append("}");
        text_ += fmt::format(" {}\n", +value);
    }

    std::string take() && { return std::move(text_); }

private:
    void family(std::string_view name, std::string_view type, std::string_view help);

    std::string name_;
    std::string text_;
};

}  // namespace nvmeofd::metrics
