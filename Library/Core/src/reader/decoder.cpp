#include "reader/decoder.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <memory>
#include <unordered_set>

#include "format/words.h"
#include "platform/platform.h"
#include "reader/event_decoder.h"
#include "reader/text.h"
#include "reader/warmup.h"

namespace xsigma::detail {
namespace {

using format::chunk_type;

std::int64_t whole_number(std::string_view text, std::int64_t otherwise) noexcept {
    std::from_chars(text.data(), text.data() + text.size(), otherwise);
    return otherwise;
}

void take_note(trace_data& data, format::word_reader words, std::int64_t& warmup_steps) {
    const std::string_view key = words.text();
    const std::string_view value = words.text();
    process_info& process = data.processes.back();
    if (key == "host") {
        process.host = valid_utf8(value);
    } else if (key == "program") {
        process.name = valid_utf8(value);
    } else if (key == "rank") {
        process.rank = whole_number(value, -1);
    } else if (key == "warmup") {
        warmup_steps = whole_number(value, 0);
    } else if (key == "warning") {
        data.warnings.push_back(valid_utf8(value));
    } else {
        process.notes.emplace_back(valid_utf8(key), value);
    }
}

void decode_one(trace_data& data, label_table& labels, const capture_input& input) {
    const std::string name = valid_utf8(input.name);
    const auto warn = [&](const std::string& what) { data.warnings.push_back(name + " " + what); };
    const auto damaged = [&](const std::string& how) {
        data.truncated = true;
        warn(how);
    };

    format::file_header header{};
    const std::size_t got = input.read(0, &header, sizeof header);
    if (std::memcmp(header.magic, format::magic, sizeof header.magic) != 0) {
        throw std::runtime_error(name + " is not a capture");
    }
    if (header.version > format::version) {
        throw std::runtime_error(name + " has capture format " + std::to_string(header.version) +
                                 ", and this optix reads up to " + std::to_string(format::version) +
                                 "; upgrade optix");
    }
    if (got < sizeof header) return damaged("is cut short before its first event");
    header.size = sizeof header;  // this version's, whatever damage says

    data.processes.push_back({header.pid, {}, {}, -1, {}});
    event_decoder events(data, labels, header);
    const std::size_t first_span = data.spans.size();
    const std::size_t first_step = data.steps.size();
    std::int64_t warmup_steps = 0;
    chunk_damage damage = read_chunks(
        input.read, header, [&](std::size_t words) { events.expect(words); },
        [&](const format::chunk_header& chunk, const format::word* words, std::size_t count) {
            if (chunk.type == chunk_type::names) {
                events.take_names({words, count});
            } else if (chunk.type == chunk_type::note) {
                take_note(data, {words, count}, warmup_steps);
            } else {
                events.take_events(chunk, words, count);
            }
        });
    events.finish();
    mark_warmup(data, first_span, first_step, warmup_steps, events.warmup_ranges());

    damage.bad_bytes += events.bad_bytes();
    if (damage.cut) damaged("is cut short; the events before the cut are shown");
    if (damage.bad_bytes != 0) {
        damaged("is damaged: " + std::to_string(damage.bad_bytes) +
                " bytes could not be read, and the events in them are missing");
    }
    if (!events.calibrated())
        damaged("has lost its clock readings, so its times are not nanoseconds");
    // Workers routinely leave by _exit(), so only the run's first process is worth a word.
    if ((header.flags & format::closed) == 0 && data.processes.size() == 1) {
        warn(
            "was not closed: its process crashed, was killed, or is still running. All that it "
            "had recorded is shown");
    }
    if (header.lost != 0)
        warn("lacks " + std::to_string(header.lost) + " events that could not be recorded");
    if (header.overwritten != 0) {
        warn("kept its newest events; " + std::to_string(header.overwritten) +
             " older ones were overwritten");
    }
    data.lost += header.lost + header.overwritten;
}

}  // namespace

trace_data decode(const std::vector<capture_input>& inputs) {
    trace_data data;
    data.arguments.offsets.values = {0, 0};
    label_table labels;
    for (const capture_input& input : inputs) decode_one(data, labels, input);

    std::unordered_set<std::string> seen;
    auto& warnings = data.warnings;
    warnings.erase(
        std::remove_if(warnings.begin(), warnings.end(),
                       [&](const std::string& text) { return !seen.insert(text).second; }),
        warnings.end());
    return data;
}

trace_data decode_files(const std::vector<std::string>& paths) {
    // A run may have more files than a process may hold open, so one is open at a time.
    platform::file file;
    const std::string* opened = nullptr;
    std::vector<capture_input> inputs;
    inputs.reserve(paths.size());
    for (const std::string& path : paths) {
        inputs.push_back(
            {path, [&, wanted = &path](std::uint64_t offset, void* data, std::size_t count) {
                 if (std::exchange(opened, wanted) != wanted) {
                     if (const auto error = file.open(*wanted, platform::file::mode::read)) {
                         throw std::runtime_error("cannot read " + valid_utf8(*wanted) + ": " +
                                                  error.message());
                     }
                 }
                 return file.read_at(offset, data, count);
             }});
    }
    return decode(inputs);
}

}  // namespace xsigma::detail
