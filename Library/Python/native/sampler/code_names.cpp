#include <Python.h>

#if defined(XSIGMA_HAS_SAMPLER)

#include "code_names.h"

namespace optix {
namespace {

using sampler::address;
using sampler::read_memory;
using sampler::read_value;

constexpr std::size_t most_bytes = std::size_t{4} << 20;
constexpr std::size_t longest_text = 512, longest_line_table = std::size_t{1} << 20;
constexpr std::size_t instructions_offset = offsetof(PyCodeObject, co_code_adaptive);
constexpr std::size_t unit_bytes = 2;

void append_utf8(std::string& text, std::uint32_t point) {
    // os.fsdecode() keeps a byte that is not UTF-8 as one of these.
    if (point < 0x80 || (point >= 0xDC80 && point <= 0xDCFF))
        return text.push_back(static_cast<char>(point));
    int more = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    text.push_back(static_cast<char>(0xFF80U >> more | point >> 6 * more));
    while (more-- > 0) text.push_back(static_cast<char>(0x80 | (point >> 6 * more & 0x3F)));
}

std::optional<std::string> read_text(address at) {
    PyASCIIObject head;
    if (!read_value(at, head) || head.ob_base.ob_type != &PyUnicode_Type || head.state.compact == 0)
        return std::nullopt;
    const std::size_t width = head.state.kind;
    if (width != 1 && width != 2 && width != 4) return std::nullopt;
    std::string raw(std::min(static_cast<std::size_t>(head.length), longest_text) * width, '\0');
    const address data =
        at + (head.state.ascii != 0 ? sizeof head : sizeof(PyCompactUnicodeObject));
    if (read_memory(data, raw.data(), raw.size()) != raw.size()) return std::nullopt;
    std::string text;
    for (std::size_t i = 0; i < raw.size(); i += width) {
        std::uint32_t point = 0;
        std::memcpy(&point, &raw[i], width);
        append_utf8(text, point);
    }
    return text;
}

std::string read_line_table(address at) {
    PyVarObject head;
    if (!read_value(at, head) || head.ob_base.ob_type != &PyBytes_Type) return {};
    std::string bytes(std::min(static_cast<std::size_t>(head.ob_size), longest_line_table), '\0');
    bytes.resize(read_memory(at + offsetof(PyBytesObject, ob_sval), bytes.data(), bytes.size()));
    return bytes;
}

// The table's format is in CPython's InternalDocs/code_objects.md. An entry's first byte alone has
// its top bit set; four bits give its form, and three the instructions that it covers, less one.
std::int64_t lines_down(std::string_view table, std::size_t instruction) noexcept {
    const auto byte = [&](std::size_t at) {
        return at < table.size() ? static_cast<unsigned char>(table[at]) : 0U;
    };
    std::int64_t line = 0;
    for (std::size_t at = 0, covered = 0; at < table.size() && covered <= instruction; ++at) {
        if ((byte(at) & 0x80) == 0) continue;
        covered += (byte(at) & 7) + 1;
        const unsigned form = byte(at) >> 3 & 15;
        if (form == 11 || form == 12) line += form - 10;
        if (form != 13 && form != 14) continue;
        std::int64_t value = 0;  // six bits to a byte, and the sign in the lowest
        for (std::size_t part = 0; part < 6; ++part) {
            value |= std::int64_t{byte(at + 1 + part) & 63} << 6 * part;
            if ((byte(at + 1 + part) & 64) == 0) break;
        }
        line += (value & 1) != 0 ? -(value >> 1) : value >> 1;
    }
    return line;
}

}  // namespace

code_names::code* code_names::find(address at, std::uint64_t round) {
    const auto known = codes_.find(at);
    if (known != codes_.end() && known->second.round == round) return &known->second;
    PyCodeObject copy;
    if (read_memory(at, &copy, instructions_offset) != instructions_offset ||
        copy.ob_base.ob_base.ob_type != &PyCode_Type) {
        return nullptr;
    }
    const identity is{
        reinterpret_cast<address>(copy.co_qualname), reinterpret_cast<address>(copy.co_filename),
        reinterpret_cast<address>(copy.co_linetable), copy.co_firstlineno, copy.ob_base.ob_size};
    code* found = known != codes_.end() ? &known->second : nullptr;
    if (found == nullptr || std::memcmp(&found->is, &is, sizeof is) != 0) {
        auto name = read_text(is.name), file = read_text(is.file);
        if (!name || !file) return nullptr;
        code made{is,
                  ++last_number_,
                  0,
                  std::move(*name),
                  std::move(*file),
                  read_line_table(is.line_table),
                  0,
                  {}};
        bytes_ += 2 * sizeof made + made.name.size() + made.file.size() + made.line_table.size();
        if (bytes_ > most_bytes) {
            codes_.clear();
            bytes_ = 0;
        }
        found = &(codes_[at] = std::move(made));
    }
#if defined(Py_GIL_DISABLED)
    found->variants = reinterpret_cast<address>(copy.co_tlbc) + offsetof(_PyCodeArray, entries);
#endif
    found->round = round;
    return found;
}

bool code_names::describe(const sampler::script_frame& frame, std::uint64_t round,
                          sampler::script_place& place) {
    code* found = find(frame.code, round);
    std::optional<std::uint32_t> line;
    if (found != nullptr && (frame.file == 0 || frame.file == found->is.file))
        line = line_of(*found, frame);
    if (!line) {
        // A class's name outlives it, as its file's does in its functions, but no line does. A
        // text that was freed may have become another.
        const auto name = frame.name == module_body ? "<module>" : read_text(frame.name);
        if (!name) return false;
        std::string file = read_text(frame.file).value_or("");
        if (file.rfind('<', 0) != 0 && file.find(".py") == std::string::npos) file.clear();
        freed_ = {{frame.name, frame.file, 0, 0, 0}, ++last_number_, 0, *name, file, {}, 0, {}};
        found = &freed_;
    }
    const bool ours = found->file.rfind(own_folder_, 0) == 0 || found->file == "<optix.span>";
    // CPython's own trampolines have their name for a file.
    place = {found->number,
             found->name,
             found->file,
             line.value_or(0),
             ours || found->is.name == found->is.file,
             ours && found->file.find("sitecustomize") != std::string::npos};
    return true;
}

std::optional<std::uint32_t> code_names::line_of(code& in, const sampler::script_frame& frame) {
    address first = frame.code + instructions_offset;
    if (frame.variant != 0 &&
        !read_value(in.variants + static_cast<address>(frame.variant) * sizeof first, first)) {
        return std::nullopt;
    }
    // Before 3.13, a frame that has not started points one instruction before its first.
    const std::size_t instruction =
        frame.instruction + unit_bytes == first ? 0 : (frame.instruction - first) / unit_bytes;
    if (instruction >= static_cast<std::size_t>(in.is.units)) return std::nullopt;
    const auto [line, added] = in.lines.try_emplace(instruction);
    if (added) {
        line->second = static_cast<std::uint32_t>(
            std::max<std::int64_t>(in.is.first_line + lines_down(in.line_table, instruction), 0));
        bytes_ += 32;
    }
    return line->second;
}

}  // namespace optix

#endif
