// Converts between Core's paths, which are plain strings, and std::filesystem's.
#pragma once

#include <filesystem>
#include <string>

namespace xsigma::detail {

inline std::filesystem::path to_path(const std::string& text) {
    return std::filesystem::u8path(text);
}

inline std::string to_text(const std::filesystem::path& path) {
    const auto text = path.u8string();
    return {text.begin(), text.end()};
}

}  // namespace xsigma::detail
