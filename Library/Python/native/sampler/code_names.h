// Reads names and lines from code objects without the GIL. They may have been freed, so they are
// only ever copied, and checked.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "sources/sampler/linux/interpreter.h"

namespace optix {

// In place of the address of a frame's name, which for a module is freed with its code.
constexpr xsigma::detail::sampler::address module_body = 1;

namespace sampler = xsigma::detail::sampler;

class code_names final : public sampler::script_namer {
public:
    explicit code_names(std::string own_folder) : own_folder_(std::move(own_folder)) {}

    bool describe(const sampler::script_frame& frame, std::uint64_t round,
                  sampler::script_place& place) override;

private:
    // What tells a code object from an earlier one at its address.
    struct identity {
        sampler::address name, file, line_table;
        std::int64_t first_line, units;
    };
    struct code {
        identity is;
        std::uint64_t number = 0, round = 0;
        std::string name, file, line_table;
        sampler::address variants = 0;  // the table of each thread's instructions, with no GIL
        std::unordered_map<std::size_t, std::uint32_t> lines;  // by instruction
    };

    code* find(sampler::address at, std::uint64_t round);
    std::optional<std::uint32_t> line_of(code& in, const sampler::script_frame& frame);

    std::string own_folder_;
    std::unordered_map<sampler::address, code> codes_;
    code freed_{};
    std::uint64_t last_number_ = 0;
    std::size_t bytes_ = 0;
};

}  // namespace optix
